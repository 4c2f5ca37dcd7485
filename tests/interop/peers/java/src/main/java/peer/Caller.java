package peer;

import static io.a2a.util.Utils.OBJECT_MAPPER;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import io.a2a.client.*;
import io.a2a.client.config.ClientConfig;
import io.a2a.client.http.A2ACardResolver;
import io.a2a.client.http.JdkA2AHttpClient;
import io.a2a.client.transport.grpc.*;
import io.a2a.client.transport.jsonrpc.*;
import io.a2a.client.transport.rest.*;
import io.a2a.client.transport.spi.interceptors.auth.AuthInterceptor;
import io.a2a.spec.*;
import io.grpc.ManagedChannel;
import io.grpc.ManagedChannelBuilder;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.util.*;
import java.util.concurrent.*;

/** A client on the Java SDK, which serves the calls that tests/interop/clients.py describes: PORT. */
public class Caller {
    record Call(String url, String card_path, String binding, String key, String op, String text,
            Map<String, Object> data, String file, String task, String context, String conversation) {}

    private static final JdkA2AHttpClient HTTP = new JdkA2AHttpClient();
    private static final Object END = new Object();

    private final BlockingQueue<Object> seen = new LinkedBlockingQueue<>();
    private final List<ManagedChannel> channels = new ArrayList<>();

    public static void main(String[] arguments) throws IOException {
        var server = HttpServer.create(new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[0])), 1024);
        server.setExecutor(Executors.newCachedThreadPool());
        server.createContext("/", exchange -> new Caller().respond(exchange));
        server.start();
    }

    private void respond(HttpExchange exchange) throws IOException {
        Call call = OBJECT_MAPPER.readValue(exchange.getRequestBody(), Call.class);
        exchange.sendResponseHeaders(200, 0);
        try {
            perform(call);
        } catch (Exception | JSONRPCError error) {
            end(error);
        }
        try (var out = exchange.getResponseBody()) {
            for (Object line = seen.take(); line != END; line = seen.take()) {
                out.write(OBJECT_MAPPER.writeValueAsBytes(line));
                out.write('\n');
                out.flush();
            }
        } catch (InterruptedException error) {
            throw new IOException(error);
        } finally {
            channels.forEach(ManagedChannel::shutdownNow);
        }
    }

    private void perform(Call call) throws Exception {
        AgentCard card = new A2ACardResolver(HTTP, call.url + "/", call.card_path.substring(1)).getAgentCard();
        boolean streams = call.op.equals("stream") && card.capabilities().streaming();
        var config = ClientConfig.builder().setStreaming(streams).setPolling(call.op.equals("start"));
        var builder = Client.builder(card).clientConfig(config.setUseClientPreference(true).build())
                .addConsumer((event, ignored) -> note(event)).streamingErrorHandler(this::end);
        var authorize = new AuthInterceptor((scheme, context) -> call.key);
        Client client = (switch (call.binding) {
            case "GRPC" -> builder.withTransport(GrpcTransport.class,
                    new GrpcTransportConfigBuilder().channelFactory(this::dial).addInterceptor(authorize));
            case "HTTP+JSON" -> builder.withTransport(RestTransport.class,
                    new RestTransportConfigBuilder().httpClient(HTTP).addInterceptor(authorize));
            default -> builder.withTransport(JSONRPCTransport.class,
                    new JSONRPCTransportConfigBuilder().httpClient(HTTP).addInterceptor(authorize));
        }).build();
        switch (call.op) {
            case "get" -> seen.add(client.getTask(new TaskQueryParams(call.task)));
            case "cancel" -> seen.add(client.cancelTask(new TaskIdParams(call.task)));
            default -> client.sendMessage(message(call));
        }
        if (!streams) end(null);
    }

    /** The SDK does not report the end of a stream, so its users stop at the event that ends the turn. */
    private void note(ClientEvent event) {
        if (event instanceof MessageEvent reply) {
            seen.add(reply.getMessage());
            end(null);
            return;
        }
        Task task = event instanceof TaskUpdateEvent update ? update.getTask() : ((TaskEvent) event).getTask();
        seen.add(task);
        boolean asks = event instanceof TaskUpdateEvent update
                && update.getUpdateEvent() instanceof TaskStatusUpdateEvent status
                && status.getStatus().state() == TaskState.INPUT_REQUIRED;
        if (asks || task.getStatus().state().isFinal()) end(null);
    }

    private void end(Throwable error) {
        if (error != null) seen.add(Map.of("error", error + " " + Objects.toString(error.getCause(), "")));
        seen.add(END);
    }

    private ManagedChannel dial(String address) {
        channels.add(ManagedChannelBuilder.forTarget(address).usePlaintext().build());
        return channels.get(channels.size() - 1);
    }

    private static Message message(Call call) {
        List<Part<?>> parts = new ArrayList<>();
        parts.add(call.data == null ? new TextPart(call.text) : new DataPart(call.data));
        if (call.file != null) parts.add(new FilePart(new FileWithBytes("image/png", "dot.png", call.file)));
        return new Message.Builder().role(Message.Role.USER).messageId(UUID.randomUUID().toString()).parts(parts)
                .taskId(call.task).contextId(call.context).build();
    }
}
