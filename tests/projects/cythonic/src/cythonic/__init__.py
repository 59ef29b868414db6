from cythonic._sums import triangle

__all__ = ["triangle"]
