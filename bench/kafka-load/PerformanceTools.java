import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;

/**
 * Runs Kafka's tools one after another in one JVM, so that a trial runs code that earlier ones have
 * compiled. Each line of input is a tool's class and its arguments, with tabs between.
 */
public final class PerformanceTools {
  public static void main(String[] unused) throws Exception {
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      String[] words = line.split("\t");
      Object arguments = Arrays.copyOfRange(words, 1, words.length);
      Class.forName(words[0]).getMethod("main", String[].class).invoke(null, arguments);
      System.out.println("finished");
    }
  }
}
