"""What `gearshift report` shows. `report.py` decides what is said; `terminal.py` and `page.py` draw it."""
