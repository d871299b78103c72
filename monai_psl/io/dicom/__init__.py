"""DICOM CT, classic and enhanced multi-frame."""
