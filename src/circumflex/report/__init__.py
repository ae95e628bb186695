"""Text, plots and HTML. Results reach the renderers in __init__.pyi through `core.display`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
