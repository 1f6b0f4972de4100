"""One importer per operator and version. Importers state meaning; they choose no layout."""

from . import elementwise, layers, reductions, shapes  # noqa: F401
