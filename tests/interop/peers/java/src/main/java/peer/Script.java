package peer;

import io.a2a.server.agentexecution.AgentExecutor;
import io.a2a.server.agentexecution.RequestContext;
import io.a2a.server.events.EventQueue;
import io.a2a.server.tasks.TaskUpdater;
import io.a2a.spec.*;
import jakarta.enterprise.context.ApplicationScoped;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.URI;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.locks.LockSupport;

/** Follows the script in tests/interop/model.py. */
@ApplicationScoped
public class Script implements AgentExecutor {
    private final Map<String, Integer> turns = new ConcurrentHashMap<>();

    @Override
    public void execute(RequestContext context, EventQueue queue) {
        if (context.getTask() == null) {
            queue.enqueueEvent(new Task.Builder().id(context.getTaskId()).contextId(context.getContextId())
                    .status(new TaskStatus(TaskState.SUBMITTED)).history(context.getMessage()).build());
        }
        var task = new TaskUpdater(context, queue);
        task.startWork();
        int turn = turns.merge(context.getContextId(), 1, Integer::sum);
        List<Part<?>> parts = context.getMessage().getParts();
        String[] words = ((TextPart) parts.get(0)).getText().split(" ");
        switch (words[0]) {
            case "count", "hold" -> {
                task.addArtifact(text("one "), "count", null, null, false, false);
                if (words.length > 1) pass(words[1]);
                task.addArtifact(text("two "), "count", null, null, true, false);
                task.addArtifact(text("three"), "count", null, null, true, true);
            }
            case "remember" -> task.addArtifact(text("turn " + turn));
            case "ask" -> {
                task.requiresInput(task.newAgentMessage(text("Which one?"), null), true);
                return;
            }
            case "raise" -> {
                LockSupport.parkNanos(1_000_000_000); // or the error races the events before it
                throw new io.a2a.spec.InternalError("ledger is locked");
            }
            case "show" -> {
                var file = (FilePart) parts.get(1);
                task.addArtifact(List.of(new TextPart(((FileWithBytes) file.getFile()).bytes()), file));
            }
            default -> task.addArtifact(parts);
        }
        task.complete();
    }

    @Override
    public void cancel(RequestContext context, EventQueue queue) {
        new TaskUpdater(context, queue).cancel();
    }

    private static List<Part<?>> text(String text) {
        return List.of(new TextPart(text));
    }

    private static void pass(String gate) {
        try {
            URI.create(System.getenv("MODEL_URL") + "/gates/" + gate).toURL().openStream().close();
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}
