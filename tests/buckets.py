"""A real S3 server on loopback, for this process and those that it starts."""

import contextlib

import s3fs
from moto.server import ThreadedMotoServer


@contextlib.contextmanager
def bucket(name, patch):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
    patch.setenv("AWS_ACCESS_KEY_ID", "test")
    patch.setenv("AWS_SECRET_ACCESS_KEY", "test")
    patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    try:
        s3fs.S3FileSystem().mkdir(name)
        yield s3fs.S3FileSystem()
    finally:
        s3fs.S3FileSystem().rm(name, recursive=True)  # All of moto's servers in a process share their buckets.
        s3fs.S3FileSystem.clear_instance_cache()
        server.stop()
