"""Talk to an agent over gRPC: `python client.py AGENT TEXT [ANSWER...]`. docs/grpc.md shows how to make the stubs."""

import os
import sys
import uuid

import a2a_pb2 as a2a
import grpc
from a2a_pb2_grpc import A2AServiceStub
from google.protobuf.json_format import MessageToJson

ADDRESS = os.environ.get("GATEWAY_GRPC", "127.0.0.1:50051")
METADATA = [("a2a-version", "1.0")]
if key := os.environ.get("A2A_GATEWAY_API_KEY"):
    METADATA.append(("authorization", f"Bearer {key}"))


def show(parts) -> None:
    for part in parts:
        print(MessageToJson(part.data, indent=None) if part.HasField("data") else part.text.rstrip())


def take_turn(gateway: A2AServiceStub, agent: str, text: str, task_id: str) -> tuple[str, int]:
    """Send one message and show what comes back. Returns the task's id and its state."""
    message = a2a.Message(message_id=str(uuid.uuid4()), role=a2a.ROLE_USER, parts=[{"text": text}], task_id=task_id)
    status = a2a.TaskStatus(state=a2a.TASK_STATE_COMPLETED)  # an agent may answer with a message, and no task
    for event in gateway.SendStreamingMessage(a2a.SendMessageRequest(tenant=agent, message=message), metadata=METADATA):
        match event.WhichOneof("payload"):
            case "task":  # always first, with all that the task has so far
                for artifact in [] if task_id else event.task.artifacts:
                    show(artifact.parts)
                task_id, status = event.task.id, event.task.status
                show(status.message.parts)
            case "status_update":
                status = event.status_update.status
                show(status.message.parts)
            case "artifact_update":
                show(event.artifact_update.artifact.parts)
            case "message":
                show(event.message.parts)
    return task_id, status.state


def main(agent: str, text: str, *answers: str) -> None:
    with grpc.insecure_channel(ADDRESS) as channel:
        gateway = A2AServiceStub(channel)
        task_id, state = take_turn(gateway, agent, text, "")
        for answer in answers:
            if state == a2a.TASK_STATE_INPUT_REQUIRED:
                task_id, state = take_turn(gateway, agent, answer, task_id)
        print(a2a.TaskState.Name(state))


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    try:
        main(*sys.argv[1:])
    except grpc.RpcError as error:
        sys.exit(f"{error.code().name}: {error.details()}")
