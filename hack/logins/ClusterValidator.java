import java.util.List;
import java.util.Map;
import javax.security.auth.callback.Callback;
import javax.security.auth.callback.UnsupportedCallbackException;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerExtensionsValidatorCallback;
import org.apache.kafka.common.security.oauthbearer.internals.unsecured.OAuthBearerUnsecuredValidatorCallbackHandler;

/**
 * Takes Kafka's unsigned tokens, but only with the two SASL extensions of Confluent Cloud. Their values are the
 * JAAS options of the same names.
 */
public final class ClusterValidator extends OAuthBearerUnsecuredValidatorCallbackHandler {
  private Map<String, ?> options;

  @Override
  public void configure(Map<String, ?> settings, String mechanism, List<AppConfigurationEntry> jaas) {
    super.configure(settings, mechanism, jaas);
    options = jaas.get(0).getOptions();
  }

  @Override
  public void handle(Callback[] callbacks) throws UnsupportedCallbackException {
    if (!(callbacks[0] instanceof OAuthBearerExtensionsValidatorCallback extensions)) {
      super.handle(callbacks);
      return;
    }
    for (String name : List.of("logicalCluster", "identityPoolId")) {
      if (options.get(name).equals(extensions.inputExtensions().map().get(name))) {
        extensions.valid(name);
      } else {
        extensions.error(name, "is missing or unknown");
      }
    }
  }
}
