// Kafka Streams, tuned: it only builds visits, and publishes each at its timeout.
//
// The Processor API with a persistent store, its changelog and a large cache. Only the time is
// parsed, clicks are stored as they came, and the timeouts are kept in memory, in order.

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.api.ContextualProcessor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;

public class Visits extends ContextualProcessor<Bytes, byte[], Bytes, byte[]> {
    private static final long TIMEOUT = 3_600_000;
    private static final JsonFactory JSON = new JsonFactory();

    /** Each open visit's first and last click, the one that has been quiet longest first. */
    private final LinkedHashMap<Bytes, long[]> open = new LinkedHashMap<>(1024, 0.75f, true);
    private KeyValueStore<Bytes, byte[]> clicks;

    @Override
    public void init(ProcessorContext<Bytes, byte[]> context) {
        super.init(context);
        clicks = context.getStateStore("clicks");
    }

    @Override
    public void process(Record<Bytes, byte[]> record) {
        boolean isMark = record.key().get()[0] == 0; // A replay's marks move the time.
        long now = timeOf(record.value(), isMark ? "time" : "ts");
        for (var each = open.entrySet().iterator(); each.hasNext(); ) {
            var visit = each.next();
            if (visit.getValue()[1] + TIMEOUT > now) break;
            each.remove();
            byte[] message = message(visit.getKey(), visit.getValue()[0], clicks.delete(visit.getKey()));
            context().forward(record.withKey(visit.getKey()).withValue(message));
        }
        if (isMark) return;
        long[] times = open.get(record.key());
        if (times == null) {
            open.put(record.key(), new long[] {now, now});
            clicks.put(record.key(), record.value());
        } else {
            times[1] = now;
            clicks.put(record.key(), joined(clicks.get(record.key()), record.value()));
        }
    }

    private static long timeOf(byte[] value, String field) {
        try (JsonParser parser = JSON.createParser(value)) {
            while (parser.nextToken() != JsonToken.FIELD_NAME || !parser.currentName().equals(field)) {}
            if (parser.nextToken().isNumeric()) return parser.getLongValue();
            return Instant.parse(parser.getText()).toEpochMilli();
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    private static byte[] joined(byte[] earlier, byte[] click) {
        byte[] both = Arrays.copyOf(earlier, earlier.length + 1 + click.length);
        both[earlier.length] = ',';
        System.arraycopy(click, 0, both, earlier.length + 1, click.length);
        return both;
    }

    /** Write a visit under the id that willbuy gives it. */
    private static byte[] message(Bytes session, long first, byte[] clicks) {
        var out = new ByteArrayOutputStream(clicks.length + 64);
        out.writeBytes("{\"id\":\"".getBytes(StandardCharsets.UTF_8));
        out.writeBytes(session.get());
        out.writeBytes(("@" + first + "\",\"clicks\":[").getBytes(StandardCharsets.UTF_8));
        out.writeBytes(clicks);
        out.write(']');
        out.write('}');
        return out.toByteArray();
    }

    /** The arguments are those of the other peers: brokers, clicks, buys, output, state. */
    public static void main(String[] arguments) {
        var keys = Serdes.Bytes();
        var values = Serdes.ByteArray();
        var store = Stores.keyValueStoreBuilder(Stores.persistentKeyValueStore("clicks"), keys, values);
        var topology = new Topology()
            .addSource("in", keys.deserializer(), values.deserializer(), arguments[1])
            .addProcessor("visits", Visits::new, "in")
            .addStateStore(store.withCachingEnabled(), "visits")
            .addSink("out", arguments[3], keys.serializer(), values.serializer(), "visits");
        var config = new Properties();
        config.put("application.id", arguments[3] + "-streams");
        config.put("bootstrap.servers", arguments[0]);
        config.put("state.dir", arguments[4]);
        config.put("statestore.cache.max.bytes", 256L << 20);
        config.put("consumer.isolation.level", "read_committed");
        config.put("consumer.max.poll.records", 10_000);
        config.put("producer.batch.size", 512 << 10);
        new KafkaStreams(topology, config).start();
    }
}
