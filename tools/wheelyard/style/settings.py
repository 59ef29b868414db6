from wheelyard.config.table import Table


class StyleSettings(Table, frozen=True):
    pass
