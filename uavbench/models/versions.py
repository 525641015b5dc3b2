"""The version of each method, which is part of the identity of its trainings and results.

Increment a version with any change to the code that alters the method's outputs, in training or in prediction;
`tests/models/test_versions.py` fails otherwise. Saved weights record their version, and must keep their outputs.
"""

# By `ModelRecipe.implementation` and by `Scorer.method`. Whatever is not listed has version 1.
MODEL_VERSIONS: dict[str, int] = {
    "closed_set.iqformer:IqFormer": 2,  # the source's drop-path and initialization
    "open_set.openmax:OpenMax": 2,  # the class comes from the network's logits
    "open_set.s3r:S3r": 2,  # `bins` frequency bins
    "own.module:Module": 2,  # seeds NumPy's and Python's generators
    "own.plain:Plain": 2,  # follows an estimator's own `predict`
}
SCORER_VERSIONS: dict[str, int] = {}
