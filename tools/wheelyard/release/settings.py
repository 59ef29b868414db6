from wheelyard.config.table import Table


class ReleaseSettings(Table, frozen=True):
    pass
