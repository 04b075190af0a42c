"""A real Kafka broker and real workers, on loopback."""

import subprocess
from contextlib import closing, contextmanager

from cryptography.hazmat.primitives import serialization

from tests.support.daemons import run_daemon
from tests.support.programs import find_free_address, require_library, require_program, wait_until
from tests.support.service import ServiceProcess

USER, PASSWORD = "driftprint", "correct-horse"


class KafkaBroker:
    """`address` is unauthenticated. `secure_address` requires TLS and SASL, if the broker has a certificate."""

    def __init__(self):
        self._client, self._admin = require_library("confluent_kafka"), require_library("confluent_kafka.admin")
        self.address, self.secure_address = find_free_address(), find_free_address()

    def create_topic(self, topic, partitions):
        admin = self._admin.AdminClient({"bootstrap.servers": self.address})
        admin.create_topics([self._admin.NewTopic(topic, partitions)])[topic].result()
        wait_until(lambda: topic in self.list_topics())

    def list_topics(self):
        with closing(self._create_consumer()) as consumer:
            return list(consumer.list_topics(timeout=90).topics)

    def read_records(self, topic):
        """Return all committed records of `topic`."""
        with closing(self._create_consumer()) as consumer:
            unread_partitions = set(consumer.list_topics(topic, timeout=90).topics[topic].partitions)
            consumer.assign(
                [
                    self._client.TopicPartition(topic, index, self._client.OFFSET_BEGINNING)
                    for index in unread_partitions
                ]
            )
            records = []
            while unread_partitions:
                record = consumer.poll(90)
                if not record.error():
                    records.append(record)
                elif record.error().code() == self._client.KafkaError._PARTITION_EOF:
                    unread_partitions.discard(record.partition())
            return records

    def create_producer(self, options=None):
        return self._client.Producer({"bootstrap.servers": self.address} | (options or {}))

    def is_reachable(self):
        with closing(self._create_consumer(log_level=0)) as consumer:
            try:
                return consumer.list_topics(timeout=2).brokers
            except self._client.KafkaException:
                return False

    def _create_consumer(self, **extra_options):
        options = {
            "group.id": "test",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "fetch.wait.max.ms": 20,
        }
        return self._client.Consumer({"bootstrap.servers": self.address} | options | extra_options)


@contextmanager
def start_broker(directory, key_and_certificate=None):
    """Run a single-node broker in KRaft mode."""
    java, broker, controller = require_program("kafka-java"), KafkaBroker(), find_free_address()
    listeners = f"PLAINTEXT://{broker.address}" + (
        f",SASL_SSL://{broker.secure_address}" if key_and_certificate else ""
    )
    login = f'org.apache.kafka.common.security.plain.PlainLoginModule required user_{USER}="{PASSWORD}";'
    properties = {
        "process.roles": "broker,controller",
        "node.id": 1,
        "controller.quorum.voters": f"1@{controller}",
        "controller.listener.names": "CONTROLLER",
        "listeners": f"{listeners},CONTROLLER://{controller}",
        "advertised.listeners": listeners,
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL",
        "log.dirs": directory / "data",
        "auto.create.topics.enable": "false",
        "broker.session.timeout.ms": 120_000,
        "group.initial.rebalance.delay.ms": 0,
        "log.cleaner.dedupe.buffer.size": 2**22,
        "offsets.topic.num.partitions": 1,
        "offsets.topic.replication.factor": 1,
        "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1_000,
        "transaction.state.log.min.isr": 1,
        "transaction.state.log.num.partitions": 1,
        "transaction.state.log.replication.factor": 1,
    }
    if key_and_certificate:
        properties |= {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": key_and_certificate,
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": login,
        }
    properties_path = directory / "server.properties"
    properties_path.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
    format_command = [
        java,
        "kafka.tools.StorageTool",
        "format",
        "--cluster-id",
        "ZHJpZnRwcmludC10ZXN0cw",
        "--config",
        properties_path,
    ]
    subprocess.run(format_command, check=True, capture_output=True)
    with run_daemon([java, "kafka.Kafka", properties_path], directory / "broker.log", broker.is_reachable):
        yield broker


def convert_to_pkcs8(key):
    """Convert `key` to the only private key format that the broker reads."""
    key_format = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return serialization.load_pem_private_key(key, None).private_bytes(*key_format)


class WorkerProcess(ServiceProcess):
    """The real `driftprint worker` process."""

    def get_subcommand(self):
        return ["worker"]

    def __exit__(self, exception_type, *_):
        super().__exit__()
        if exception_type:
            print(f"--- {self.log_path}\n{self.log_path.read_text()[-4000:]}")

    def get_run_counts(self):
        """Return the run count of each agent whose metrics this worker exports."""
        lines = [line for line in self.get("/metrics").text.splitlines() if line.startswith("driftprint_runs_total")]
        return {line.split('"')[1]: float(line.split()[-1]) for line in lines}

    def wait_for_partitions(self, count):
        wait_until(
            lambda: [len(line["partitions"]) for line in self.get_log_lines("partitions loaded")][-1:] == [count],
            timeout_seconds=240,
        )
