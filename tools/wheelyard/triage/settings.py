from wheelyard.config.table import Table


class StaleSettings(Table, frozen=True):
    pass
