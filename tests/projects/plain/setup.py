from setuptools import Extension, setup

setup(ext_modules=[Extension("plain", ["plain.c"])])
