"""The `transcode` workload: live video streams on the CUs of Alveo U30 devices."""
