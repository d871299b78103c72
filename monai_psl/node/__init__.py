"""The DICOM node behind `monai-psl serve`. It never imports MONAI.

An image goes from `receiver` into the `spool`. `pipeline` decides what becomes of its series and notes
that in the `ledger`, `worker` has it denoised, and a `sender` for each destination forwards it.
`service` runs them all.
"""
