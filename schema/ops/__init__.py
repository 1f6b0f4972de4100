"""What each builtin is. Importing this package fills `BUILTINS`."""
# ruff: noqa: F403

from .base import *
from .batches import *
from .binary import *
from .control import *
from .image import *
from .indexing import *
from .movement import *
from .parts import *
from .recurrent import *
from .reductions import *
from .resources import *
from .segments import *
from .spectral import *
from .unary import *
from .variants import *
from .weighted import *
from .windows import *
