"""Maps the bundles and overlays into the wheel. The metadata is in pyproject.toml."""

from setuptools import find_packages, setup

DATA = {"monai_psl.bundles": "bundles", "monai_psl.configs": "configs"}

setup(
    packages=[*find_packages(include=["monai_psl*"]), *DATA],
    package_dir=DATA,
    package_data={
        "monai_psl": ["py.typed"],
        "monai_psl.bundles": ["*/LICENSE", "*/configs/*", "*/docs/*", "*/models/model.pt"],
        "monai_psl.configs": ["*.yaml"],
        "monai_psl.evaluation": ["page/*"],
        "monai_psl.node": ["page/*"],
    },
    include_package_data=False,
)
