"""What each builtin is. Importing this package fills `BUILTINS`."""
# ruff: noqa: F403

from .base import *
from .binary import *
from .control import *
from .image import *
from .indexing import *
from .movement import *
from .reductions import *
from .unary import *
from .weighted import *
from .windows import *
