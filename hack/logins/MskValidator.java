import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.time.Clock;
import java.time.Duration;
import java.time.Instant;
import java.time.ZoneOffset;
import java.time.format.DateTimeFormatter;
import java.util.Base64;
import java.util.Collections;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import javax.security.auth.callback.Callback;
import javax.security.auth.callback.UnsupportedCallbackException;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;
import software.amazon.awssdk.http.SdkHttpMethod;
import software.amazon.awssdk.http.SdkHttpRequest;
import software.amazon.awssdk.http.auth.aws.signer.AwsV4HttpSigner;
import software.amazon.awssdk.identity.spi.AwsCredentialsIdentity;
import software.amazon.awssdk.identity.spi.AwsSessionCredentialsIdentity;

/**
 * Validates a token of Amazon MSK's IAM access control, by signing its URL again with the AWS SDK's signer. It
 * sends no request.
 *
 * <p>A key's id is AKIA, or ASIA if it is temporary, and then the user's name. Its secret is the JAAS option
 * `secret` followed by the id. A session token ends with a colon and the second at which its key expires.
 */
public final class MskValidator implements AuthenticateCallbackHandler {
  private static final DateTimeFormatter TIME =
      DateTimeFormatter.ofPattern("yyyyMMdd'T'HHmmss'Z'").withZone(ZoneOffset.UTC);
  private static final Duration LIFETIME = Duration.ofMinutes(15);

  private record Token(String value, Set<String> scope, long lifetimeMs, String principalName, Long startTimeMs)
      implements OAuthBearerToken {}

  private String region;
  private String secret;

  @Override
  public void configure(Map<String, ?> settings, String mechanism, List<AppConfigurationEntry> jaas) {
    region = (String) jaas.get(0).getOptions().get("region");
    secret = (String) jaas.get(0).getOptions().get("secret");
  }

  @Override
  public void handle(Callback[] callbacks) throws UnsupportedCallbackException {
    if (!(callbacks[0] instanceof OAuthBearerValidatorCallback callback)) {
      throw new UnsupportedCallbackException(callbacks[0]);
    }
    try {
      callback.token(validate(callback.tokenValue()));
    } catch (RuntimeException refusal) {
      System.err.println("MskValidator refused a token: " + refusal);
      callback.error("invalid_token", null, null);
    }
  }

  private Token validate(String token) {
    URI url = URI.create(new String(Base64.getUrlDecoder().decode(token), StandardCharsets.UTF_8));
    SdkHttpRequest given =
        SdkHttpRequest.builder().method(SdkHttpMethod.GET).uri(url).removeQueryParameter("User-Agent").build();
    String id = parameter(given, "X-Amz-Credential").split("/")[0];
    Instant signedAt = Instant.from(TIME.parse(parameter(given, "X-Amz-Date")));
    Instant expires = signedAt.plus(LIFETIME);
    AwsCredentialsIdentity keys = AwsCredentialsIdentity.create(id, secret + id);
    if (id.startsWith("ASIA")) {
      String session = parameter(given, "X-Amz-Security-Token");
      keys = AwsSessionCredentialsIdentity.create(id, secret + id, session);
      Instant keysExpire = Instant.ofEpochSecond(Long.parseLong(session.substring(session.lastIndexOf(':') + 1)));
      expires = Collections.min(List.of(expires, keysExpire));
    }
    SdkHttpRequest expected = sign(keys, signedAt);
    if (!expected.host().equals(given.host()) || !expected.rawQueryParameters().equals(given.rawQueryParameters())) {
      throw new IllegalArgumentException("the signature does not match");
    }
    if (!Instant.now().isBefore(expires)) {
      throw new IllegalArgumentException("it has expired");
    }
    String user = id.substring(4).toLowerCase(Locale.ROOT);
    return new Token(token, Set.of(), expires.toEpochMilli(), user, signedAt.toEpochMilli());
  }

  private SdkHttpRequest sign(AwsCredentialsIdentity keys, Instant at) {
    SdkHttpRequest connect =
        SdkHttpRequest.builder()
            .method(SdkHttpMethod.GET)
            .uri(URI.create("https://kafka." + region + ".amazonaws.com/"))
            .putRawQueryParameter("Action", "kafka-cluster:Connect")
            .build();
    return AwsV4HttpSigner.create()
        .sign(
            request ->
                request
                    .identity(keys)
                    .request(connect)
                    .putProperty(AwsV4HttpSigner.SERVICE_SIGNING_NAME, "kafka-cluster")
                    .putProperty(AwsV4HttpSigner.REGION_NAME, region)
                    .putProperty(AwsV4HttpSigner.AUTH_LOCATION, AwsV4HttpSigner.AuthLocation.QUERY_STRING)
                    .putProperty(AwsV4HttpSigner.EXPIRATION_DURATION, LIFETIME)
                    .putProperty(AwsV4HttpSigner.SIGNING_CLOCK, Clock.fixed(at, ZoneOffset.UTC)))
        .request();
  }

  private static String parameter(SdkHttpRequest request, String name) {
    return request.firstMatchingRawQueryParameter(name).orElseThrow();
  }

  @Override
  public void close() {}
}
