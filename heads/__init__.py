"""Stage two: episodes, models, training, evaluation, PRIDE and reports. `__init__.pyi` lists its surface."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
