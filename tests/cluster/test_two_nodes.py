"""Jobs on two Ray nodes that share nothing, with S3, and MLflow on PostgreSQL. Then the same while parts die."""

import json
import re
import statistics
import time

import boto3
import pytest
from mlflow import MlflowClient

from helpers import TINY
from lab import CAN_RUN, Lab, wait_for

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not CAN_RUN, reason="needs root, iproute2, PostgreSQL and SeaweedFS; see .ci/run"),
]

BUCKET, STAGES, STEPS = "cytoray", ("groups", "fusion"), 120
SETTINGS = TINY | {"tiles.cell_size": 12, "view.crop": 64, "correction.threshold": 0.2, "checkpoint_seconds": 0}
SETTINGS |= {f"phase_{phase}": f"{{steps: {STEPS}, batch_size: 4}}" for phase in ("one", "two")}
del SETTINGS["phase_one.steps"], SETTINGS["phase_two.steps"]


class User:
    """Works from the laptop, and looks at the bucket and at MLflow."""

    def __init__(self, lab):
        self.lab, keys = lab, lab.variables("s3")
        self._s3 = boto3.client(
            "s3", "us-east-1", endpoint_url="http://127.0.0.1:8333",
            aws_access_key_id=keys["AWS_ACCESS_KEY_ID"], aws_secret_access_key=keys["AWS_SECRET_ACCESS_KEY"],
        )  # fmt: skip

    def submit(self, job, name, *options):
        command = ["ray", "job", "submit", "--address=http://head:8265", "--working-dir=.", "--", f"jobs/{job}.py"]
        command += [f"--data=s3://{BUCKET}/smears", f"--storage=s3://{BUCKET}/{name}", f"--name={name}", *options]
        command += [f"--set={setting}={value}" for setting, value in SETTINGS.items()]
        return self.lab.spawn("laptop", command, {"RAY_AUTH_TOKEN": self.lab.secrets["RAY_AUTH_TOKEN"]})

    def s3(self, action, **options):
        with self.lab.on("s3"):
            answer = getattr(self._s3, action)(Bucket=BUCKET, **options)
            return answer["Body"].read() if "Body" in answer else answer

    def files(self, folder, pattern):
        keys = [entry["Key"] for entry in self.s3("list_objects_v2", Prefix=f"{folder}/").get("Contents", [])]
        return [key for key in keys if re.search(pattern, key)]

    def await_checkpoint(self, job, name):
        """One that was not there before."""
        before = set(self.files(f"{name}/stages", "checkpoint-"))

        def is_there():
            assert job.poll() is None, job.stdout.read()
            return set(self.files(f"{name}/stages", "checkpoint-")) - before

        wait_for(is_there, "a checkpoint")

    def stages(self, name):
        stored = {stage: self.files(f"{name}/stages", f"/{stage}-.*/stage.json") for stage in STAGES}
        return {stage: json.loads(self.s3("get_object", Key=key)) for stage, (key,) in stored.items()}

    def tracked(self, name):
        """The status of each run, the losses of the newest, and the number of versions."""
        with self.lab.on("mlflow"):
            client = MlflowClient(f"http://admin:{self.lab.secrets['MLFLOW_PASSWORD']}@127.0.0.1:5000")
            runs = client.search_runs([client.get_experiment_by_name(name).experiment_id])
            points = {stage: client.get_metric_history(runs[0].info.run_id, f"{stage}/loss") for stage in STAGES}
            curves = {stage: sorted((each.step, each.value) for each in points[stage]) for stage in STAGES}
            return [run.info.status for run in runs], curves, len(client.search_model_versions(f"name = '{name}'"))


def finished(job):
    output = job.communicate(timeout=600)[0]
    assert job.returncode == 0, output
    return output


@pytest.fixture(scope="module")
def user(smears):
    with Lab() as lab:
        user = User(lab)
        for file in filter(lambda path: path.is_file(), smears.rglob("*")):
            user.s3("put_object", Key=f"smears/{file.relative_to(smears)}", Body=file.read_bytes())
        yield user


@pytest.fixture(scope="module")
def calm(user):
    """What the job gives if nothing goes wrong."""
    job = user.submit("pgcc", "calm", "--out=out")
    user.await_checkpoint(job, "calm")
    workers = [len(user.lab.processes(node, "RayTrainWorker")) for node in ("head", "worker")]
    output = finished(job)
    return {"workers": workers, "output": output, "stages": user.stages("calm"), "tracked": user.tracked("calm")}


def test_a_job_trains_across_both_nodes_from_s3(user, calm):
    assert calm["workers"] == [1, 1]
    statuses, curves, versions = calm["tracked"]
    assert (statuses, versions) == (["FINISHED"], 1)
    assert [step for step, _ in curves["fusion"]] == list(range(10, STEPS + 1, 10))
    assert (user.lab.disk("head") / "cytoray/out/report.html").exists()  # Not in the copy that Ray deletes.
    assert not [secret for secret in user.lab.secrets.values() if len(secret) > 1 and secret in calm["output"]]


def test_a_campaign_runs_across_both_and_a_third_host_predicts_with_its_winner(user, calm, smears):
    finished(user.submit("tune", "calm", "search_spaces/pgcc_thresholds.yaml", "--trials=2", "--workers=2"))
    statuses, _, versions = user.tracked("calm")
    assert (statuses, versions) == (["FINISHED"] * 4, 2)
    assert user.files("calm/runs", "campaign.json")
    assert len(user.files("calm/stages", "/groups-.*/stage.json")) == 1
    login = {name: value for name, value in user.lab.variables("head").items() if name.startswith("MLFLOW")}
    image = next(smears.rglob("*.png"), None) or next(smears.rglob("*.jpg"))
    command = ["python", "-m", "cytoray", "predict", "models:/calm/2", image, "--out", user.lab.scratch / "found"]
    user.lab.run("laptop", command, login)
    header, first, *_ = (user.lab.disk("laptop") / "found/predictions.csv").read_text().splitlines()
    assert header.startswith("image,label,score")
    assert first.startswith(image.name)


def test_after_every_kind_of_failure_the_result_is_that_of_the_undisturbed_job(user, calm):
    lab = user.lab
    job = user.submit("pgcc", "rough", "--workers=2")
    user.await_checkpoint(job, "rough")
    lab.processes("head", "RayTrainWorker")[0].kill()
    wait_for(lambda: not lab.processes("worker", "RayTrainWorker"), "the other worker's end")

    user.await_checkpoint(job, "rough")
    lab.kill("worker")
    lab.start("worker")

    user.await_checkpoint(job, "rough")
    next(each for each in lab.processes("head", "jobs/pgcc.py") if "python" in each.cmdline()[0]).kill()
    output = job.communicate(timeout=600)[0]
    assert job.returncode
    assert output.partition("Status message")[0].count("A worker was lost") == 2, output
    wait_for(lambda: not lab.processes("head", "RayTrainWorker"), "the end of the killed job's workers")

    *_, older, newest = user.files("rough/stages", "checkpoint-")
    user.s3("put_object", Key=newest, Body=user.s3("get_object", Key=newest)[:-99])
    job = user.submit("pgcc", "rough", "--workers=2")
    user.await_checkpoint(job, "rough")

    lab.kill("mlflow")
    for _ in range(3):
        user.await_checkpoint(job, "rough")
    lab.kill("s3")
    time.sleep(60)
    lab.start("s3", "mlflow")
    output = job.communicate(timeout=600)[0]
    step = int(re.search(r"checkpoint-(\d+)", older)[1])
    assert re.search(rf"Carrying on with \w+ from step {step}\n", output), output
    if job.returncode:  # It needed the storage for more than a checkpoint.
        assert re.search(r"Error: .*s3://", output) and "Traceback" not in output, output
        finished(user.submit("pgcc", "rough", "--workers=2"))

    assert [each["weights"] for each in user.stages("rough").values()] == [
        each["weights"] for each in calm["stages"].values()
    ]
    assert user.tracked("rough") == calm["tracked"]


def test_a_node_that_stays_away_leaves_the_job_to_the_other(user, calm):
    for key in user.files("calm/stages", "/groups-"):  # Phase one is not trained again.
        user.s3("copy_object", Key=key.replace("calm", "fewer"), CopySource=f"{BUCKET}/{key}")
    job = user.submit("pgcc", "fewer")
    user.await_checkpoint(job, "fewer")
    user.lab.kill("worker")
    output = finished(job)
    assert "Waiting for 1 worker" in output
    assert user.stages("fewer")["fusion"]["outcome"]["resumed_at"] > 0
    statuses, curves, versions = user.tracked("fewer")
    assert (statuses, versions) == (["FINISHED"], 1)
    ours, theirs = ([loss for _, loss in each["fusion"][-6:]] for each in (curves, calm["tracked"][1]))
    assert ours != theirs
    assert statistics.mean(ours) == pytest.approx(statistics.mean(theirs), abs=2 * statistics.stdev(theirs))
