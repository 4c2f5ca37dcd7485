package peer;

import io.a2a.server.PublicAgentCard;
import io.a2a.server.requesthandlers.RequestHandler;
import io.a2a.spec.*;
import io.a2a.transport.grpc.handler.CallContextFactory;
import io.a2a.transport.grpc.handler.GrpcHandler;
import io.grpc.*;
import io.grpc.netty.NettyServerBuilder;
import io.quarkus.runtime.Quarkus;
import io.quarkus.runtime.annotations.QuarkusMain;
import io.quarkus.vertx.http.runtime.filters.Filters;
import jakarta.enterprise.event.Observes;
import jakarta.enterprise.inject.Produces;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Executor;
import java.util.concurrent.Executors;

/** An agent on the Java SDK, on all three bindings, that wants the bearer token AGENT_KEY: HTTP_PORT GRPC_PORT. */
@QuarkusMain
public class Agent {
    private static final String BEARER = "Bearer " + System.getenv("AGENT_KEY");
    private static String[] ports;

    public static void main(String[] arguments) {
        ports = arguments;
        System.setProperty("quarkus.http.port", ports[0]);
        System.setProperty("io.a2a.transport.grpc.skipValidation", "true"); // gRPC is served beside Quarkus, below
        Quarkus.run();
    }

    @Produces
    @PublicAgentCard
    static AgentCard card() {
        String url = "http://127.0.0.1:" + ports[0];
        return new AgentCard.Builder().name("Java").description("A scripted agent.").version("1.0.0")
                .url(url).protocolVersion("0.3.0")
                .additionalInterfaces(List.of(new AgentInterface("JSONRPC", url), new AgentInterface("HTTP+JSON", url),
                        new AgentInterface("GRPC", "127.0.0.1:" + ports[1])))
                .capabilities(new AgentCapabilities.Builder().streaming(true).build())
                .defaultInputModes(List.of("text/plain")).defaultOutputModes(List.of("text/plain")).skills(List.of())
                .securitySchemes(Map.of("key", new HTTPAuthSecurityScheme.Builder().scheme("bearer").build()))
                .security(List.of(Map.of("key", List.of())))
                .build();
    }

    static void start(@Observes Filters filters, RequestHandler handler) throws IOException {
        filters.register(http -> {
            if (http.normalizedPath().startsWith("/.well-known") || BEARER.equals(http.request().getHeader("Authorization"))) {
                http.next();
            } else {
                http.response().setStatusCode(401).end();
            }
        }, 100);
        var address = new InetSocketAddress("127.0.0.1", Integer.parseInt(ports[1]));
        NettyServerBuilder.forAddress(address).addService(overGrpc(handler)).intercept(new Authenticator()).build().start();
    }

    private static GrpcHandler overGrpc(RequestHandler handler) {
        Executor threads = Executors.newCachedThreadPool();
        return new GrpcHandler() {
            protected RequestHandler getRequestHandler() { return handler; }
            protected AgentCard getAgentCard() { return card(); }
            protected CallContextFactory getCallContextFactory() { return null; }
            protected Executor getExecutor() { return threads; }
        };
    }

    private static class Authenticator implements ServerInterceptor {
        public <Q, A> ServerCall.Listener<Q> interceptCall(ServerCall<Q, A> call, Metadata sent, ServerCallHandler<Q, A> next) {
            if (BEARER.equals(sent.get(Metadata.Key.of("authorization", Metadata.ASCII_STRING_MARSHALLER)))) {
                return next.startCall(call, sent);
            }
            call.close(Status.UNAUTHENTICATED, new Metadata());
            return new ServerCall.Listener<>() {};
        }
    }
}
