def triangle(int n):
    """The sum of 1 to n."""
    return n * (n + 1) // 2
