"""CCDNAS on photos: the sites share donors, and each gets one of them at its own resolution."""
