from setuptools import Extension, setup

setup(ext_modules=[Extension("cythonic._sums", ["src/cythonic/_sums.pyx"])])
