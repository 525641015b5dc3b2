"""`check-environment`: whether this machine runs the models correctly, and the facts that a bug report needs."""
