"""Names an AMD GPU by its PCI id.

The driver takes its name from a table that differs between installs, so one MI355X is also "AMD Radeon Graphics".
A name is part of a device's key, so an entry here must never change.
"""

from pathlib import Path

PCI_DEVICES = Path("/sys/bus/pci/devices")

# By device id, or by device id and revision where several products share the chip. Spelt as the driver does.
_NAMES = {
    "66a1:02": "AMD Instinct MI60 / MI50",
    "738c": "AMD Instinct MI100",
    "7408": "AMD Instinct MI250X",
    "740c": "AMD Instinct MI250X / MI250",
    "740f": "AMD Instinct MI210",
    "74a0": "AMD Instinct MI300A",
    "74a1": "AMD Instinct MI300X",
    "74a2": "AMD Instinct MI308X",
    "74a5": "AMD Instinct MI325X",
    "74a8": "AMD Instinct MI308X HF",
    "74a9": "AMD Instinct MI300X HF",
    "74b5": "AMD Instinct MI300X VF",
    "74b6": "AMD Instinct MI308X",
    "74bd": "AMD Instinct MI300X HF",
    "75a0": "AMD Instinct MI350X",
    "75a3": "AMD Instinct MI355X",
    "75b0": "AMD Instinct MI350X VF",
    "75b3": "AMD Instinct MI355X VF",
    "73bf:c0": "AMD Radeon RX 6900 XT",
    "73bf:c1": "AMD Radeon RX 6800 XT",
    "7448:00": "AMD Radeon Pro W7900",
    "744c:c8": "AMD Radeon RX 7900 XTX",
    "744c:cc": "AMD Radeon RX 7900 XT",
    "747e:c8": "AMD Radeon RX 7800 XT",
    "7480:cf": "AMD Radeon RX 7600",
    "1586:c1": "Radeon 8060S Graphics",
    "7550:c0": "AMD Radeon RX 9070 XT",
    "7550:c3": "AMD Radeon RX 9070",
    "7551:c0": "AMD Radeon AI PRO R9700",
    "7590:c0": "AMD Radeon RX 9060 XT",
}


def product_name(bus_id: str) -> str | None:
    """None where the system shows no PCI devices, as under WSL."""
    bus_id = bus_id.lower()
    for address in (bus_id, f"{bus_id[:-1]}0"):  # a GPU's partitions are numbered as functions that do not exist
        if (folder := PCI_DEVICES / address).is_dir():
            chip, revision = ((folder / name).read_text().strip().removeprefix("0x") for name in ("device", "revision"))
            return _NAMES.get(f"{chip}:{revision}") or _NAMES.get(chip) or f"AMD GPU {chip}:{revision}"
    return None
