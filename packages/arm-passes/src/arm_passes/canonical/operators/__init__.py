"""How each family of ATen operators is reduced to the core."""

from arm_passes.ir.registry import import_modules

import_modules(__name__, __path__)
