import com.google.protobuf.InvalidProtocolBufferException;
import com.google.protobuf.util.JsonFormat;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.Metadata;
import io.grpc.StatusRuntimeException;
import io.grpc.stub.MetadataUtils;
import java.util.List;
import java.util.UUID;
import lf.a2a.v1.A2AServiceGrpc;
import lf.a2a.v1.A2A.*;

/** Talk to an agent over gRPC, with stubs from proto/a2a.proto: {@code Client AGENT TEXT [ANSWER...]}. */
public class Client {
    private final A2AServiceGrpc.A2AServiceBlockingStub gateway;
    private final String agent;
    private String taskId = "";
    private TaskState state = TaskState.TASK_STATE_COMPLETED; // an agent may answer with a message, and no task

    Client(A2AServiceGrpc.A2AServiceBlockingStub gateway, String agent) {
        this.gateway = gateway;
        this.agent = agent;
    }

    /** Sends one message and shows what comes back. */
    void takeTurn(String text) throws InvalidProtocolBufferException {
        var message = Message.newBuilder().setMessageId(UUID.randomUUID().toString()).setRole(Role.ROLE_USER)
                .setTaskId(taskId).addParts(Part.newBuilder().setText(text));
        var events = gateway.sendStreamingMessage(
                SendMessageRequest.newBuilder().setTenant(agent).setMessage(message).build());
        while (events.hasNext()) {
            StreamResponse event = events.next();
            switch (event.getPayloadCase()) {
                case TASK -> { // always first, with all that the task has so far
                    if (taskId.isEmpty()) {
                        for (Artifact artifact : event.getTask().getArtifactsList()) show(artifact.getPartsList());
                    }
                    taskId = event.getTask().getId();
                    note(event.getTask().getStatus());
                }
                case STATUS_UPDATE -> note(event.getStatusUpdate().getStatus());
                case ARTIFACT_UPDATE -> show(event.getArtifactUpdate().getArtifact().getPartsList());
                default -> show(event.getMessage().getPartsList());
            }
        }
    }

    private void note(TaskStatus status) throws InvalidProtocolBufferException {
        state = status.getState();
        show(status.getMessage().getPartsList());
    }

    private static void show(List<Part> parts) throws InvalidProtocolBufferException {
        var json = JsonFormat.printer().omittingInsignificantWhitespace();
        for (Part part : parts) {
            System.out.println(part.hasData() ? json.print(part.getData()) : part.getText().stripTrailing());
        }
    }

    public static void main(String[] arguments) throws InvalidProtocolBufferException {
        if (arguments.length < 2) fail("Usage: Client AGENT TEXT [ANSWER...]");
        var metadata = new Metadata();
        metadata.put(Metadata.Key.of("a2a-version", Metadata.ASCII_STRING_MARSHALLER), "1.0");
        String key = System.getenv().getOrDefault("A2A_GATEWAY_API_KEY", "");
        if (!key.isEmpty()) {
            metadata.put(Metadata.Key.of("authorization", Metadata.ASCII_STRING_MARSHALLER), "Bearer " + key);
        }
        String address = System.getenv().getOrDefault("GATEWAY_GRPC", "127.0.0.1:50051");
        var channel = Grpc.newChannelBuilder(address, InsecureChannelCredentials.create())
                .intercept(MetadataUtils.newAttachHeadersInterceptor(metadata)).build();
        try {
            var client = new Client(A2AServiceGrpc.newBlockingStub(channel), arguments[0]);
            client.takeTurn(arguments[1]);
            for (String answer : List.of(arguments).subList(2, arguments.length)) {
                if (client.state == TaskState.TASK_STATE_INPUT_REQUIRED) client.takeTurn(answer);
            }
            System.out.println(client.state);
        } catch (StatusRuntimeException error) {
            fail(error.getMessage());
        } finally {
            channel.shutdownNow();
        }
    }

    private static void fail(String reason) {
        System.err.println(reason);
        System.exit(1);
    }
}
