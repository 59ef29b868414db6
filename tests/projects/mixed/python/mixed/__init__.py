from mixed._marks import marks

__all__ = ["marks"]
