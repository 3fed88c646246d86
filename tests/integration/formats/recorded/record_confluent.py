"""Prints confluent.json: messages from Confluent's own serializers, and the registry's replies for them.

pip install 'confluent-kafka[avro,json,protobuf]==2.16.2' grpcio-tools
python record_confluent.py > confluent.json
"""

import importlib
import json
import subprocess
import sys
import sysconfig
import tempfile
from base64 import b64encode
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

from confluent_kafka import schema_registry
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.common.protobuf import decimal_to_protobuf
from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf.descriptor_pb2 import FileDescriptorSet

REGISTRY = schema_registry.SchemaRegistryClient.new_client({"url": "mock://"})
IN_HEADER = {"schema.id.serializer": schema_registry.header_schema_id_serializer}
AVRO = {
    "type": "record",
    "name": "Row",
    "fields": [{"name": "id", "type": "long"}, {"name": "note", "type": "string"}],
}
JSON_SCHEMA = {"title": "Row", "type": "object"}


def text(data: bytes) -> str:
    return b64encode(data).decode()


def compile_order(folder: Path) -> tuple[Any, bytes]:
    """Returns the module for order.proto, and its descriptor set."""
    roots = [Path(__file__).parent, sysconfig.get_path("purelib")]
    decimal = FileDescriptorSet()
    decimal_pb2.DESCRIPTOR.CopyToProto(decimal.file.add())
    (folder / "decimal").write_bytes(decimal.SerializeToString())
    protoc = [sys.executable, "-m", "grpc_tools.protoc", *(f"-I{root}" for root in roots)]
    outputs = [f"--python_out={folder}", f"--descriptor_set_out={folder}/set", "--include_imports"]
    subprocess.run(
        [*protoc, f"--descriptor_set_in={folder}/decimal", *outputs, "shop/customer.proto", "shop/order.proto"],
        check=True,
    )
    sys.path.append(str(folder))
    for package in ["confluent", "confluent.type", "confluent.type.decimal_pb2"]:
        sys.modules[package] = importlib.import_module(f"{schema_registry.__name__}.{package}")
    return importlib.import_module("shop.order_pb2"), (folder / "set").read_bytes()


def message(topic: str, **parts: tuple[Any, Any]) -> dict[str, Any]:
    """Serializes a key, a value or both. Each comes with its serializer."""
    headers: list[tuple[str, bytes]] = []
    fields = {"key": MessageField.KEY, "value": MessageField.VALUE}
    written = {
        part: text(serialize(value, SerializationContext(topic, fields[part], headers)))
        for part, (serialize, value) in parts.items()
    }
    return {**written, "headers": {name: text(value) for name, value in headers}}


def protobuf(value: Any, settings: dict[str, Any]) -> tuple[Any, Any]:
    return ProtobufSerializer(type(value), REGISTRY, settings), value


def replies() -> dict[str, Any]:
    found: dict[str, Any] = {}
    for subject in sorted(REGISTRY.get_subjects()):
        latest = REGISTRY.get_latest_version(subject)
        escaped = subject.replace("/", "%2F")
        paths = [f"/subjects/{escaped}/versions/{latest.version}"]
        if subject.endswith(("-key", "-value")):
            paths = [f"/schemas/ids/{latest.schema_id}", f"/schemas/guids/{latest.guid}"]
        found |= dict.fromkeys(paths, latest.schema.to_dict())
    return found


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        shop, descriptors = compile_order(Path(folder))
    order = shop.Order(
        id=1,
        status="PAID",
        total=decimal_to_protobuf(Decimal("-12.34"), 2),
        placed=datetime(2024, 2, 29, 23, 59, 59, 999999, UTC),
        due={"year": 2024, "month": 3, "day": 1},
        customer={"name": "Zoë"},
        tags=["a", "b"],
        counts={"pen": 2},
        voucher=2**64 - 1,
        note={"value": ""},
        quantity=-3,
    )
    orders = [order, shop.Order(id=2), shop.Order.Refund(id=3, note="late")]
    rows = [{"id": 0, "note": "zero"}, {"id": 1, "note": "é"}]
    recorded: dict[str, Any] = {"descriptors": text(descriptors)}
    for framing, settings in [("prefix", {}), ("header", IN_HEADER)]:
        keys = [protobuf(shop.Key(id=each.id), settings) for each in orders]
        values = [protobuf(each, settings) for each in orders]
        avro = AvroSerializer(REGISTRY, json.dumps(AVRO), conf=settings)
        json_schema = JSONSerializer(json.dumps(JSON_SCHEMA), REGISTRY, conf=settings)
        recorded[framing] = {
            "Protobuf": [message("p", key=key, value=value) for key, value in zip(keys, values, strict=True)],
            "Avro": [message("a", key=(avro, row), value=(avro, row)) for row in rows],
            "Json": [message("j", key=(json_schema, row), value=(json_schema, row)) for row in rows],
        }
    print(json.dumps({**recorded, "registry": replies()}, indent=1))


main()
