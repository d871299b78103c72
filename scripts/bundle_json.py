"""Rewrite the shipped bundles' train.json and inference.json from their YAML, after editing that."""

from monai_psl.catalog import BUNDLES, model_folder
from monai_psl.workflow.recipe import json_twins

if __name__ == "__main__":
    files = [path for name in BUNDLES for path in model_folder(name).glob("configs/*.yaml")]
    for path, text in json_twins({path: path.read_text(encoding="utf-8") for path in files}).items():
        path.write_text(text, encoding="utf-8")
