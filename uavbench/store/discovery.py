"""Where a dataset's source is, and which recordings it holds."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from uavbench import console, datasets, files
from uavbench.datasets.base import Recording, Skipped
from uavbench.errors import UavbenchError, UsageError
from uavbench.files import PathLike
from uavbench.sources import members, tree
from uavbench.store.recipe import StoreRecipe


class MissingFile(Skipped):
    """A file that a table or metadata lists, but that the source does not contain."""


def find_sources(
    recipe: StoreRecipe, sources: PathLike | Sequence[PathLike] | None, download: bool = False
) -> list[Path | str]:
    """Return the distinct paths and URLs to read, sorted: `sources`, or the dataset's default. A simulator has none."""
    locations = (_find_source(recipe, source, download) for source in files.several(sources or ()) or [None])
    return sorted({location for location in locations if location}, key=str)


def _find_source(recipe: StoreRecipe, source: PathLike | None, download: bool = False) -> Path | str | None:
    dataset = recipe.dataset
    if dataset.simulated:
        if source is not None or download:
            raise UsageError(f"{dataset.name} is simulated and reads no files. Leave out --source and --download.")
        return None
    if download:
        if source is not None:
            raise UsageError("--download takes the place of --source. Give one of them.")
        if (offer := dataset.download) is None:
            raise UsageError(f"{dataset.name} has no direct address to download from. {dataset.where_to_get}")
        console.say(
            f"{dataset.name} is {offer.size_gb:g} GB in all, under {offer.licence}. Reading it from {offer.url}"
        )
        return offer.url
    if tree.is_url(source):
        return str(source)
    path = Path(source).expanduser() if source else files.home() / "raw" / dataset.name
    if not path.exists():
        remedy = f"Put the files in {path}, or say where they are with --source."
        raise UavbenchError(f"{path} does not exist. {dataset.where_to_get} {remedy}")
    return path.resolve() if path.is_dir() else path.absolute()


def discover(recipe: StoreRecipe, sources: Sequence[Path | str]) -> Iterator[Recording | Skipped]:
    """Yield the recordings of all `sources`, and the files that are left out.

    Several sources of a public dataset are read as directories of one. Those of a user's own files are each read as
    they would be alone, and then their recordings' names are prefixed with the source's.
    """
    trees = [tree.survey(source) for source in sources]
    if len(trees) <= 1:
        yield from _discover_tree(recipe, trees[0] if trees else None)
    elif recipe.dataset.own_folder:
        labels: dict[str, str] = {}
        for prefix, listing in zip(_build_prefixes(sources), trees):
            items = list(_discover_tree(recipe, listing))
            if not any(isinstance(item, Recording) or item.damaged for item in items):
                raise UavbenchError(f"{listing.source} holds no recordings. Correct or remove that --source.")
            for item in items:
                if isinstance(item, Recording):
                    label = item.labels.label
                    if labels.setdefault(label.casefold(), label) != label:
                        names = f"{labels[label.casefold()]!r} and {label!r}"
                        raise UavbenchError(f"The labels {names} differ only in letter case. Rename one of them.")
            yield from _add_prefix(items, prefix)
    else:
        merged = tree.Tree(", ".join(map(str, sources)))
        for prefix, listing in zip(_build_prefixes(sources), trees):
            _mount_tree(merged, listing, f"{prefix}/")
        yield from _discover_tree(recipe, merged)


def _mount_tree(merged: tree.Tree, listing: tree.Tree, prefix: str) -> None:
    """Add everything in `listing` to `merged`, with `prefix` before each path."""
    merged.files |= {prefix + name: content for name, content in listing.files.items()}
    merged.faults |= {prefix + name: reason for name, reason in listing.faults.items()}
    merged.excluded |= {prefix + name: reason for name, reason in listing.excluded.items()}
    merged.archives |= {prefix + name: prefix + archive for name, archive in listing.archives.items()}
    merged.unpacked_paths |= {prefix + name: prefix + path for name, path in listing.unpacked_paths.items()}
    merged.links += [prefix + name for name in listing.links]
    merged.shadowed += [
        tree.ShadowedMember(prefix + path, member, archive, prefix + file_name)
        for path, member, archive, file_name in listing.shadowed
    ]


def _build_prefixes(sources: Sequence[Path | str]) -> list[str]:
    """Return a distinct directory for each source: its name, below a numbered directory if another has that name."""
    stems = [tree.stem(source) for source in sources]
    counts = Counter(stems)
    return [stem if counts[stem] == 1 else f"source{index + 1}/{stem}" for index, stem in enumerate(stems)]


def _add_prefix(items: list[Recording | Skipped], prefix: str) -> Iterator[Recording | Skipped]:
    """A session that is named after a path is local to its source. One that a table states is not."""
    paths = {path for item in items for path in (item.name, item.name.rpartition("#")[0])}
    paths |= {str(parent) for item in items for parent in PurePosixPath(item.name).parents[:-2]}
    for item in items:
        if isinstance(item, Recording) and (session := item.labels.session) and (session in paths or "*" in session):
            item = replace(item, labels=item.labels.model_copy(update={"session": f"{prefix}/{session}"}))
        yield replace(item, name=f"{prefix}/{item.name}")


def _discover_tree(recipe: StoreRecipe, found: tree.Tree | None) -> Iterator[Recording | Skipped]:
    if found:
        yield from (Skipped(name, reason) for name, reason in found.faults.items())
        yield from (Skipped(name, "a link or special file in its archive", damaged=False) for name in found.links)
    try:
        for item in datasets.reader(recipe.dataset.reader).discover(found, recipe.options()):
            is_missing = found and isinstance(item, Skipped) and item.damaged and item.name not in found.files
            yield MissingFile(**vars(item)) if is_missing else item
    finally:
        members.close_archives()
