"""The features of a run, which drift detection, `diff`, outlier causes and forensics share."""
