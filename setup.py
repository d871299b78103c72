"""Maps the bundles, overlays and start-up file into the wheel. The metadata is in pyproject.toml."""

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py

DATA = {"monai_psl.bundles": "bundles", "monai_psl.configs": "configs"}


class BuildWithStartUpFile(build_py):
    """Puts the .pth file at the top of site-packages, where Python runs it. The file says why."""

    def run(self) -> None:
        super().run()
        root = self.get_finalized_command("install").install_lib if self.editable_mode else self.build_lib
        self.copy_file("monai_psl/deploy/monai_psl_cudart.pth", root)


setup(
    cmdclass={"build_py": BuildWithStartUpFile},
    packages=[*find_packages(include=["monai_psl*"]), *DATA],
    package_dir=DATA,
    package_data={
        "monai_psl": ["py.typed"],
        "monai_psl.bundles": ["*/LICENSE", "*/configs/*", "*/docs/*", "*/models/model.pt"],
        "monai_psl.configs": ["*.yaml"],
        "monai_psl.deploy": ["*.pth"],
        "monai_psl.evaluation": ["page/*"],
    },
    include_package_data=False,
)
