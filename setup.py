"""Adds the start-up hook to the build. Everything else is in setup.cfg."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

# The guard keeps Python's start-up clean when the checkout behind an editable install has moved.
# Start-up files run in the order of their names, and this one must follow setuptools' "__editable__" file.
GUARDED_IMPORT = "try: import _sb3_composite_hook as hook\nexcept ImportError: pass\nelse: hook.install()"
HOOK = f"import sys; exec({GUARDED_IMPORT!r}, {{}})\n"


class BuildWithHook(build_py):
    def run(self) -> None:
        super().run()
        # An editable wheel is packed from install_lib and ignores build_lib.
        folder = Path(self.get_finalized_command("install").install_lib if self.editable_mode else self.build_lib)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "sb3_composite_hook.pth").write_text(HOOK)


setup(cmdclass={"build_py": BuildWithHook})
