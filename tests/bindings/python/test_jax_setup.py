"""What the environment decides when JAX starts, each case in a process of its own."""

import json
import os
import tempfile
import unittest
from pathlib import Path

from support import run_python

PRELUDE = "import jax, jax.numpy as jnp, numpy as np\n"


class Setup(unittest.TestCase):
    def expect(self, status: int, fragment: str, code: str, **variables: str) -> None:
        done = run_python(PRELUDE + code, **({"JAX_PLATFORMS": "tenon"} | variables))
        self.assertIn(fragment, done.stdout)
        self.assertEqual(done.returncode, status, done.stdout)

    def test_the_default_platform_stays_as_it_was(self) -> None:
        code = "print('is tenon:', jax.default_backend() == 'tenon')"
        self.expect(0, "is tenon: False", code, JAX_PLATFORMS="", TENON_BACKEND="abacus")

    def test_an_unknown_backend_is_an_exception(self) -> None:
        self.expect(1, 'cannot load the backend "abacus"', "jnp.ones(1)", TENON_BACKEND="abacus")

    def test_a_jax_without_a_private_name_is_refused_by_that_name(self) -> None:
        code = "del jax._src.debugging.debug_print_lowering_rule; jax.devices()"
        self.expect(1, "Tenon needs jax._src.debugging.debug_print_lowering_rule", code)

    def test_meta_sizes_a_program_that_no_machine_could_hold(self) -> None:
        code = (
            "x = jax.jit(lambda: jnp.ones((1 << 20, 1 << 20)))()\n"
            "y = jax.jit(lambda x: x @ x)(x).block_until_ready()\n"
            "print('TiB:', y.device.memory_stats()['peak_bytes_in_use'] >> 40)\n"
            "try: float(y[0, 0])\n"
            "except Exception as error: print(error)"
        )
        self.expect(0, "TiB: 8\nINVALID_ARGUMENT: meta:0 holds shapes", code, TENON_BACKEND="meta")

    def test_a_trace_is_whole_when_python_ends_with_live_arrays(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "trace.json")
            self.expect(0, "", "x = jax.jit(jnp.tanh)(np.ones(7, 'f'))", TENON_TRACE=str(path))
            names = [event["name"] for event in json.loads(path.read_text())]
        self.assertTrue(any("tanh" in name for name in names), names)


@unittest.skipUnless("TENON_BUILD_DIR" in os.environ, "the test plugins are in a build folder")
class WithTestPlugins(unittest.TestCase):
    def test_two_devices_run_programs_but_share_none(self) -> None:
        done = run_python(
            """
            import jax, numpy as np
            first, second = jax.devices()
            y = jax.device_put(jax.device_put(np.arange(4), first), second) * 2
            print(y, y.device.tenon_name)
            sharding = jax.NamedSharding(jax.sharding.Mesh([first, second], "x"), jax.P("x"))
            jax.jit(lambda x: x * 2)(jax.device_put(np.arange(4), sharding))
            """,
            JAX_PLATFORMS="tenon",
            TENON_BACKEND="pair",
            TENON_BACKEND_PATH=f"{os.environ['TENON_BUILD_DIR']}/tests/plugins/.libs",
        )
        self.assertIn("[0 2 4 6] pair:1", done.stdout)
        self.assertIn("the program is sharded over 2 devices", done.stdout)
        self.assertEqual(done.returncode, 1)

    def test_verifying_names_the_kernel_at_fault(self) -> None:
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        done = run_python(
            PRELUDE + "jnp.add(np.ones(99, 'f'), np.ones(99, 'f'))",
            TMPDIR=scratch.name,
            JAX_PLATFORMS="tenon",
            TENON_VERIFY="1",
            TENON_BACKEND="faulty",
            TENON_TEST_FAULT="vector_tail",
            TENON_BACKEND_PATH=f"{os.environ['TENON_BUILD_DIR']}/tests/conformance/faulty/.libs",
        )
        self.assertRegex(done.stdout, "verifying stablehlo.add.* but the reference gives")
        self.assertEqual(done.returncode, 1)
