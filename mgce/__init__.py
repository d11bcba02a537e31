"""Generalized category discovery with multi-granularity conceptual experts (arXiv 2509.26227).

docs/api.md lists the public interface, and runs/fit.py shows a whole run on one page.
"""

import lazy_loader

from mgce.machine.devices import library_versions

__version__ = library_versions(("mgce",)).get("mgce", "not installed")

# The names in __init__.pyi load on first use: Infomap's workers import this package and have no use for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
