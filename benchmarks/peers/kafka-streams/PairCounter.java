import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Map;
import java.util.Properties;
import java.util.TreeSet;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StoreQueryParameters;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.processor.api.ContextualProcessor;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.QueryableStoreTypes;
import org.apache.kafka.streams.state.RocksDBConfigSetter;
import org.apache.kafka.streams.state.Stores;
import org.rocksdb.BlockBasedTableConfig;
import org.rocksdb.Cache;
import org.rocksdb.LRUCache;
import org.rocksdb.Options;

/**
 * Exactly-once pair counts in Kafka Streams: {@code PairCounter BROKERS TOPIC ORDER_COUNT STATE_DIRECTORY}.
 *
 * <p>As in cobuy, each partition stores its own counts, which a reader sums. This avoids a repartition record for each
 * pair. The record cache is disabled: few pairs recur within a commit interval, so its hit rate is low.
 */
public class PairCounter {
    static final int MAX_ITEMS = 200;
    static final int WARMUP_ORDER_COUNT = 2_000; // counted in an untimed first run, to exclude JIT compilation
    static final String STORE_NAME = "pairs";
    static final ObjectMapper JSON_MAPPER = new ObjectMapper();

    final Map<TopicPartition, Long> processedOffsets = new ConcurrentHashMap<>();
    final CompletableFuture<Void> completion = new CompletableFuture<>();
    long remainingOrderCount, startNanos, cpuStartNanos;

    PairCounter(long orderCount) {
        remainingOrderCount = orderCount;
    }

    class PairProcessor extends ContextualProcessor<byte[], byte[], Void, Void> {
        @Override
        public void process(Record<byte[], byte[]> order) {
            if (remainingOrderCount == 0) return;
            if (startNanos == 0) {
                startNanos = System.nanoTime();
                cpuStartNanos = getCpuNanos();
            }
            KeyValueStore<String, Long> counts = context().getStateStore(STORE_NAME);
            String[] items = parseItemIds(order.value());
            for (int a = 0; a < items.length && items.length <= MAX_ITEMS; a++) {
                for (int b = a + 1; b < items.length; b++) {
                    String pair = items[a] + '\0' + items[b];
                    Long count = counts.get(pair);
                    counts.put(pair, count == null ? 1 : count + 1);
                }
            }
            var source = context().recordMetadata().orElseThrow();
            processedOffsets.put(new TopicPartition(source.topic(), source.partition()), source.offset());
            if (--remainingOrderCount == 0) {
                context().commit();
                completion.complete(null);
            }
        }
    }

    /** Sets one large block cache for all partitions, and larger memtables with Bloom filters. */
    public static class RocksDbConfig implements RocksDBConfigSetter {
        static final Cache BLOCK_CACHE = new LRUCache(512L << 20);

        @Override
        public void setConfig(String store, Options options, Map<String, Object> settings) {
            var tableConfig = (BlockBasedTableConfig) options.tableFormatConfig();
            options.setTableFormatConfig(tableConfig.setBlockCache(BLOCK_CACHE));
            options.setWriteBufferSize(64L << 20);
            options.setMemtablePrefixBloomSizeRatio(0.05);
            options.setMemtableWholeKeyFiltering(true);
        }

        @Override
        public void close(String store, Options options) {}
    }

    static String[] parseItemIds(byte[] order) {
        var items = new TreeSet<String>();
        try {
            JSON_MAPPER.readTree(order).get("lines").forEach(line -> items.add(line.get("item_id").asText()));
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
        return items.toArray(String[]::new);
    }

    static Properties buildSettings(String brokers, String groupId, String stateDirectory) {
        var settings = new Properties();
        settings.put("bootstrap.servers", brokers);
        settings.put("application.id", groupId);
        settings.put("state.dir", stateDirectory);
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("commit.interval.ms", 5_000);
        settings.put("rocksdb.config.setter", RocksDbConfig.class);
        settings.put("producer.transaction.timeout.ms", 120_000);
        settings.put("producer.batch.size", 200_000);
        settings.put("producer.linger.ms", 100);
        settings.put("producer.compression.type", "lz4");
        return settings;
    }

    void awaitCommit(Admin admin, String groupId) throws Exception {
        while (true) {
            var committed = admin.listConsumerGroupOffsets(groupId).partitionsToOffsetAndMetadata().get();
            boolean isCommitted = processedOffsets.entrySet().stream().allMatch(processed -> {
                var position = committed.get(processed.getKey());
                return position != null && position.offset() > processed.getValue();
            });
            if (isCommitted) return;
            Thread.sleep(20);
        }
    }

    /** Counts the orders in {@code topic}, and returns the elapsed times and the pair totals as JSON. */
    String countPairs(String brokers, String topic, String stateDirectory) throws Exception {
        String groupId = "streams-pairs-" + UUID.randomUUID();
        var storeSupplier = Stores.persistentKeyValueStore(STORE_NAME);
        var store = Stores.keyValueStoreBuilder(storeSupplier, Serdes.String(), Serdes.Long());
        var topology = new Topology()
                .addSource("orders", new ByteArrayDeserializer(), new ByteArrayDeserializer(), topic)
                .addProcessor("count", PairProcessor::new, "orders")
                .addStateStore(store, "count");
        try (var streams = new KafkaStreams(topology, buildSettings(brokers, groupId, stateDirectory));
                var admin = Admin.create(Map.of("bootstrap.servers", brokers))) {
            streams.setUncaughtExceptionHandler(error -> {
                completion.completeExceptionally(error);
                return StreamThreadExceptionResponse.SHUTDOWN_CLIENT;
            });
            streams.start();
            completion.get();
            awaitCommit(admin, groupId);
            double seconds = (System.nanoTime() - startNanos) / 1e9;
            double cpuSeconds = (getCpuNanos() - cpuStartNanos) / 1e9;
            var result = new HashMap<String, Number>(summarizeCounts(streams));
            result.putAll(Map.of("seconds", seconds, "CPU seconds", cpuSeconds));
            return JSON_MAPPER.writeValueAsString(result);
        }
    }

    static Map<String, Number> summarizeCounts(KafkaStreams streams) {
        var pairs = new HashSet<String>();
        long pairUpdateCount = 0;
        var storeType = QueryableStoreTypes.<String, Long>keyValueStore();
        var query = StoreQueryParameters.fromNameAndType(STORE_NAME, storeType);
        try (var rows = streams.store(query).all()) {
            while (rows.hasNext()) {
                var row = rows.next();
                pairs.add(row.key);
                pairUpdateCount += row.value;
            }
        }
        return Map.of("pairs", pairs.size(), "pair updates", pairUpdateCount);
    }

    static long getCpuNanos() {
        return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos();
    }

    public static void main(String[] arguments) throws Exception {
        String brokers = arguments[0], topic = arguments[1], stateDirectory = arguments[3];
        long orderCount = Long.parseLong(arguments[2]);
        new PairCounter(Math.min(orderCount, WARMUP_ORDER_COUNT)).countPairs(brokers, topic, stateDirectory);
        System.out.println(new PairCounter(orderCount).countPairs(brokers, topic, stateDirectory));
    }
}
