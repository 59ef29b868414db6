"""Makes the directory above this one importable as the package `wheelyard_inside`.

Only this directory is added to `sys.path`, so that a project sees no other name of wheelyard.
"""

import os

__path__ = [os.path.dirname(os.path.dirname(os.path.abspath(__file__)))]
