"""Build, prove and release the CPU, CUDA and ROCm wheels and images of a Python package.

The interface is the command line, the settings and the stored formats. These modules are private.
"""

__version__ = "0.2.0"
