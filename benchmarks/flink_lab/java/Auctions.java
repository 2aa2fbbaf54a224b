import java.nio.file.Files;
import java.nio.file.Paths;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.connector.datagen.source.DataGeneratorSource;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.api.Schema;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;
import org.apache.flink.table.functions.ScalarFunction;
import org.apache.flink.types.Row;

/**
 * SQL over generated bids, as in the Nexmark benchmark. Arguments: a file of statements, and the bids a second,
 * or 0 for as many as backpressure allows.
 */
public final class Auctions {
    public static void main(String[] args) throws Exception {
        StreamExecutionEnvironment env = StreamExecutionEnvironment.getExecutionEnvironment();
        env.setParallelism(2);
        TypeInformation<Row> type = Types.ROW_NAMED(
                new String[] {"auction", "bidder", "price", "extra"}, Types.LONG, Types.LONG, Types.LONG, Types.STRING);
        String extra = "x".repeat(400);
        @SuppressWarnings("unchecked")
        DataGeneratorSource<Row> bids = new DataGeneratorSource<>(
                n -> Row.of(Workload.key(n, 2000, 0), Workload.key(~n, 2000, 0), Workload.key(3 * n, 9999, 0), extra),
                Long.MAX_VALUE, new Workload.Pace(Double.parseDouble(args[1])), type);
        StreamTableEnvironment tables = StreamTableEnvironment.create(env);
        tables.createTemporaryView("bid", env.fromSource(bids, WatermarkStrategy.noWatermarks(), "bid"),
                Schema.newBuilder().columnByExpression("seen", "PROCTIME()").build());
        tables.createTemporaryFunction("RATING", Rating.class);
        for (String statement : Files.readString(Paths.get(args[0])).replaceAll("(?m)^--.*", "").trim().split(";")) {
            if (statement.trim().startsWith("SET ")) {
                // A TableEnvironment leaves SET to its caller, as it does to the SQL client.
                tables.getConfig().set(statement.split("'")[1], statement.split("'")[3]);
            } else {
                tables.executeSql(statement);
            }
        }
    }

    /** Stands for a call to an outside service, which takes 8 ms. */
    public static final class Rating extends ScalarFunction {
        private double microsOwed;

        public Long eval(Long bidder) {
            for (microsOwed += 8000; microsOwed > 0; ) {
                microsOwed = Workload.sleep(microsOwed);
            }
            return bidder % 5;
        }

        @Override
        public boolean isDeterministic() {
            return false;
        }
    }
}
