"""Ray's own autoscaler, with nodes that are processes on this machine, and GPUs that are only declared."""

import json
import os
import signal
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import ray
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID, FAKE_HEAD_NODE_TYPE

from nersys.cluster.resources import Slot
from nersys.cluster.runtime import confined
from tests.processes import free_port, started, wait_for

_PROVIDER = {
    "type": "external",
    "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
    "head_node_id": FAKE_HEAD_NODE_ID,
    **dict.fromkeys(["launch_multiple", "use_node_id_as_ip", "disable_node_updaters"], True),
    "disable_launch_config_check": True,
}
_STEPS = "initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray"
_AS_THE_LAUNCHER_STARTS_IT = {"RAY_enable_autoscaler_v2": "1", "RAY_CLOUD_INSTANCE_ID": FAKE_HEAD_NODE_ID}
_LOCAL_AND_QUICK = {
    "RAY_FAKE_CLUSTER": "1",
    "RAY_OVERRIDE_NODE_ID_FOR_TESTING": FAKE_HEAD_NODE_ID,
    "AUTOSCALER_UPDATE_INTERVAL_S": "1",
    "RAY_health_check_period_ms": "1000",
    "RAY_enable_worker_prestart": "0",
}


@contextmanager
def autoscaling_cluster(node_types, idle_seconds, folder):
    """Gives the address of a head with no CPUs. `node_types` has each type's resources and its most nodes."""
    address = f"127.0.0.1:{free_port()}"
    kinds = {
        name: {"resources": {**resources, "object_store_memory": 10**8}, "node_config": {}, "max_workers": most}
        for name, (resources, most) in {FAKE_HEAD_NODE_TYPE: ({"CPU": 0}, 0), **node_types}.items()
    }
    config = {
        "cluster_name": "test",
        "max_workers": 9,
        "idle_timeout_minutes": idle_seconds / 60,
        "provider": {**_PROVIDER, "gcs_address": address},
        "head_node_type": FAKE_HEAD_NODE_TYPE,
        "available_node_types": kinds,
        **{name: {} for name in ("auth", "docker", "file_mounts")},
        **{f"{step}_commands": [] for step in _STEPS},
        "cluster_synced_files": [],
    }
    (folder / "cluster.json").write_text(json.dumps(config))
    variables = [f"{name}={value}" for name, value in (_AS_THE_LAUNCHER_STARTS_IT | _LOCAL_AND_QUICK).items()]
    command = ["env", *variables, "PYTHONUNBUFFERED=1", sys.executable, "-m", "ray.scripts.scripts", "start", "--head"]
    command += ["--block", "--num-cpus=0", "--num-gpus=0", f"--port={address.partition(':')[2]}"]
    command += ["--node-ip-address=127.0.0.1", "--include-dashboard=false", "--object-store-memory=100000000"]
    command += [f"--autoscaling-config={folder}/cluster.json", f"--temp-dir={folder}", "--disable-usage-stats"]
    command += ["--dashboard-agent-listen-port=0", "--min-worker-port=0", "--max-worker-port=0"]
    with confined() as private_home, private_home(), started(command, folder / "head.log") as head:
        wait_for(lambda: head.poll() is not None or "Ray runtime started" in (folder / "head.log").read_text())
        assert head.poll() is None, (folder / "head.log").read_text()
        yield address, head


def slot_on_cpus(log, lost_in):
    """A `Slot` that asks Ray for the same GPUs and computes on the CPU.

    Each worker notes in `log` what it was given. The first checkpoint of the job `lost_in` takes its node down.
    """

    def write(**facts):
        nodes = [node for node in ray.nodes() if node["Alive"] and "GPU" in node["Resources"]]
        context = ray.get_runtime_context()
        facts |= {"node": context.get_node_id(), "given": context.get_assigned_resources()}
        facts["ended"] = [node["DeathReasonMessage"] for node in ray.nodes() if not node["Alive"]]
        with log.open("a") as file:
            print(json.dumps({**facts, "up": [sorted(node["Resources"]) for node in nodes]}), file=file)

    def watch_checkpoints():
        from nersys.training.checkpoints import Checkpoints

        save, restore = Checkpoints.save, Checkpoints.restore

        def save_and_die(self, *args):
            save(self, *args)
            if lost_in in self.folder.path and not log.with_suffix(".lost").exists():
                log.with_suffix(".lost").touch()
                raylet = next(parent for parent in psutil.Process().parents() if parent.name() == "raylet")
                for process in [raylet, *raylet.children(recursive=True)]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill() if process.pid != os.getpid() else None
                os.kill(os.getpid(), signal.SIGKILL)

        def restore_and_note(self, engine):
            state, best = restore(self, engine)
            job = Path(self.folder.path).parent.name
            write(job=job, step=state.get("step", 0), dtype=str(engine.dtype), engine=type(engine).__name__)
            return state, best

        Checkpoints.save, Checkpoints.restore, Checkpoints.watched = save_and_die, restore_and_note, True

    class CpuSlot(Slot):
        @property
        def device(self):
            checkpoints = sys.modules.get("nersys.training.checkpoints")
            if ray.get_runtime_context().worker.mode == ray.WORKER_MODE:
                write()
                if checkpoints and not hasattr(checkpoints.Checkpoints, "watched"):
                    watch_checkpoints()
            return "cpu"

    return CpuSlot
