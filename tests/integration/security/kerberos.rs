//! Kerberos, against MIT's KDC.

use std::{net::TcpListener, time::Duration};

use kit::{Kdc, PATIENCE, Proxy, ServiceBroker, eventually};
use serde_json::{Value, json};

use super::{Secured, together, trusting};
use crate::harness::assert_mentions;

const HOUR: Duration = Duration::from_hours(1);

fn kdc() -> &'static Kdc {
    &ServiceBroker::shared().kdc
}

/// A job that logs in as a new principal of `kdc`, whose name starts with `user`. Returns that name too.
fn job_of(kdc: &Kdc, user: &str, lifetime: Duration) -> (Secured, String) {
    let name = kit::unique(user);
    let kerberos = json!({"principal": format!("{name}@{}", kdc.realm), "kdcs": [kdc.address()]});
    let source = json!({"sasl": {"kerberos": kerberos}});
    let mut job = Secured::example("kerberos", "KERBEROS", source);
    job.put_file("orders-keytab", "keytab", &kdc.add(&name, lifetime));
    (job, name)
}

fn edited(mut job: Secured, kerberos: &Value) -> Secured {
    job.rig
        .edit(json!({"source": {"sasl": {"kerberos": kerberos}}}));
    job
}

#[test]
fn a_keytab_serves_every_command_with_no_shell_and_past_a_kdc_that_does_not_answer() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let kdcs = [silent.local_addr().unwrap().to_string(), kdc().address()];
    let (job, name) = job_of(kdc(), "orders-$(exit);`'", HOUR);
    let mut job = edited(job, &json!({ "kdcs": kdcs }));
    job.serves_every_command();
    assert_eq!(kdc().logins(&name), 4, "one login for each process");
}

#[test]
fn a_keytab_logs_in_over_tls() {
    let (mut job, _) = job_of(kdc(), "orders", HOUR);
    let brokers = [ServiceBroker::shared().broker.listener("KERBEROSTLS")];
    job.rig
        .edit(json!({"source": {"brokers": brokers, "tls": trusting("kafka-ca")}}));
    job.loads(10);
}

#[test]
fn loading_goes_on_past_the_end_of_a_ticket_and_a_change_of_keys() {
    let (mut job, name) = job_of(kdc(), "orders", Duration::from_secs(6));
    let mut loader = job.spawn(&["run"]);
    job.feed(10..20);
    // Each is used for at least half of its time, so by then the one that was in use has expired.
    let mut next = 20;
    let later = kdc().logins(&name) + 3;
    eventually("more tickets to be asked for", PATIENCE, || {
        job.feed(next..next + 1);
        next += 1;
        kdc().logins(&name) >= later
    });
    job.feed(next..next + 10);
    assert!(!loader.stderr().contains("KafkaLoginRefused"));

    let keytab = kdc().rotate(&name);
    job.rig.produce(next + 10..next + 11);
    next += 11;
    eventually("the old keys to be refused", PATIENCE, || {
        job.rig.produce(next..next + 1);
        next += 1;
        loader.stderr().contains("KerberosRefused")
    });
    job.put_file("orders-keytab", "orders.keytab", &keytab);
    loader.wait_for_stderr("connecting with the changed Secrets", PATIENCE);
    job.feed(next..next + 10);
    job.stop(loader);
}

#[test]
fn a_principal_of_a_trusted_realm_loads_once_the_brokers_realm_is_named() {
    let office = Kdc::start("OFFICE.TEST");
    kdc().trust(&office);
    let (job, _) = job_of(&office, "orders", HOUR);
    let told = [
        "KerberosRefused",
        "kafka/127.0.0.1@OFFICE.TEST",
        "brokerRealm",
    ];
    assert_mentions(&job.stalls(), &told);
    let realm = json!({"name": kdc().realm, "kdcs": [kdc().address()]});
    edited(job, &json!({ "brokerRealm": realm })).loads(10);
}

#[test]
fn each_refusal_says_what_to_correct() {
    let job = || job_of(kdc(), "orders", HOUR);
    together(&[
        &|| {
            let (job, name) = job();
            kdc().rotate(&name);
            assert_mentions(&job.stalls(), &["KerberosRefused", &name, "current key"]);
            job.rig.assert_ids([]);
        },
        &|| {
            let job = edited(job().0, &json!({"serviceName": "other"}));
            assert_mentions(
                &job.stalls(),
                &["KerberosRefused", "other/127.0.0.1@", "serviceName"],
            );
        },
        &|| {
            let (job, name) = job();
            let job = edited(job, &json!({"principal": "other@EXAMPLE.COM"}));
            assert_mentions(&job.stalls(), &["no key of other@EXAMPLE.COM", &name]);
        },
        &|| {
            let (mut job, name) = job();
            let keytab = kdc().rotate(&name);
            job.put_file("orders-keytab", "keytab", &keytab[..keytab.len() - 9]);
            assert_mentions(&job.stalls(), &["orders-keytab", "cut short"]);
            job.put_file("orders-keytab", "keytab", b"not a keytab at all");
            assert_mentions(&job.stalls(), &["orders-keytab", "--from-file"]);
        },
        &|| {
            let (job, _) = job_of(kdc(), "billing", HOUR);
            assert_mentions(&job.stalls(), &["KafkaAccessDenied", "needs Read on"]);
        },
        &|| {
            let proxy = Proxy::to(kdc().address().parse().unwrap());
            proxy.black_hole();
            let address = proxy.address().to_string();
            let job = edited(job().0, &json!({"kdcs": [address]}));
            assert_mentions(&job.retries("KdcUnreachable"), &[&address, "timed out"]);
        },
    ]);
}
