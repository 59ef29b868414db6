"""GPU architectures, the devices and toolkits of this machine, and which code runs on which device."""
