"""Runs a model on a Ray cluster whose nodes are network namespaces, and kills one of them under load.

Usage: unshare --user --map-root-user --net python namespace_cluster.py MODEL REPORT

What `test_pipeline.py` checks goes to the file REPORT, since Ray prints its own messages at any moment. Nothing here
can reach any other network. Each packet between two nodes passes through this process, which delays it, since not
every kernel has netem.
"""

import fcntl
import json
import os
import queue
import secrets
import select
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

DELAY_SECONDS = 0.002
HEAD = "10.9.0.1"
NODES = ["10.9.0.2", "10.9.0.3", "10.9.0.4"]
TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x0001, 0x1000
RAY = str(Path(sys.executable).with_name("ray"))
SMALL = ["--object-store-memory", str(100 << 20), "--disable-usage-stats"]


def run(*command):
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def plug_in(address, process_id):
    """Gives a process's namespace a device with this address, and returns the device's other end."""
    name = "tun" + address.rsplit(".", 1)[1]
    device = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH", name.encode(), IFF_TUN | IFF_NO_PI))
    run("ip", "link", "set", name, "netns", str(process_id))
    inside = ["nsenter", "--net", "--target", str(process_id), "ip"]
    run(*inside, "address", "add", f"{address}/24", "dev", name)
    run(*inside, "link", "set", name, "up", "mtu", "9000")
    run(*inside, "link", "set", "lo", "up")
    return device


def route(devices):
    """Forwards each packet to the node that it is for, after the delay."""
    delayed = queue.SimpleQueue()

    def deliver():
        while True:
            due, packet = delayed.get()
            time.sleep(max(0, due - time.monotonic()))
            if device := devices.get(socket.inet_ntoa(packet[16:20])):
                os.write(device, packet)

    threading.Thread(target=deliver, daemon=True).start()
    while True:
        for device in select.select(list(devices.values()), [], [], 0.1)[0]:
            delayed.put((time.monotonic() + DELAY_SECONDS, os.read(device, 1 << 16)))


def start_node(address):
    """Its processes have a namespace of their own too, so killing the first one kills all."""
    start = f"read plugged_in; exec {RAY} start --block --address {HEAD}:6379 --node-ip-address {address} --num-cpus 1"
    command = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c"]
    node = subprocess.Popen([*command, " ".join([start, *SMALL])], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    while os.readlink(f"/proc/{node.pid}/ns/net") == os.readlink("/proc/self/ns/net"):
        time.sleep(0.01)
    return node


def stream_and_kill(model, nodes, devices):
    import furcate.ray
    import ray

    ray.init(f"{HEAD}:6379", _node_ip_address=HEAD, log_to_driver=False)
    # They share a folder, in which nodes that start together would pick the same names for their sockets.
    for started, node in enumerate(nodes.values(), 1):
        node.stdin.close()
        while len(ray.nodes()) <= started:
            time.sleep(0.2)
    engine = furcate.ray.Engine(model, stages=2, progress=False)
    where = [actor.__ray_call__.remote(lambda _: ray.util.get_node_ip_address()) for actor in engine._transport.actors]
    addresses = ray.get(where)
    halfway = threading.Event()

    def stream(seed):
        record = {"prompt": "the lamp " * seed, "max_tokens": 120, "ignore_eos": True, "temperature": 1, "seed": seed}
        tokens = []
        pieces = engine.stream(record)
        for piece in pieces:
            tokens += piece["tokens"]
            if len(tokens) > 30:
                halfway.set()
        return {"record": record, "streamed": tokens, "result": pieces.result}

    with ThreadPoolExecutor(4) as pool:
        streams = [pool.submit(stream, seed) for seed in range(1, 5)]
        halfway.wait()
        # The node is unplugged first, so that it says no goodbye.
        del devices[addresses[1]]
        nodes[addresses[1]].send_signal(signal.SIGKILL)
        were_running = not any(future.done() for future in streams)
        results = [future.result() for future in streams]
    return {"addresses": addresses, "were_running": were_running, "streams": results}


def main(model, report_path):
    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_health_check_period_ms": "1000"}
    os.environ |= {"RAY_health_check_timeout_ms": "3000", "RAY_health_check_failure_threshold": "3"}
    os.environ |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    devices = {HEAD: plug_in(HEAD, os.getpid())}
    nodes = {address: start_node(address) for address in NODES}
    for address, node in nodes.items():
        devices[address] = plug_in(address, node.pid)
    threading.Thread(target=route, args=[devices], daemon=True).start()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        flags = ["--node-ip-address", HEAD, "--num-cpus", "0", "--include-dashboard", "false", "--temp-dir", folder]
        run(RAY, "start", "--head", *flags, *SMALL)
        report = stream_and_kill(model, nodes, devices)
        Path(report_path).write_text(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
