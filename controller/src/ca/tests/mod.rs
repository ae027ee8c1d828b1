//! The state machine against a simulated cluster, which fails a test on any failed call.

mod world;

use std::time::Duration;

use kube::ResourceExt;
use rcgen::{BasicConstraints, CertificateParams, GeneralSubtree, IsCa, KeyPair, NameConstraints};

use self::world::{DAY, SERVER_SECRET, World};
use super::CA_SECRET;
use super::notice::Reason;
use super::x509::{Certificate, Pair};

const OWN: &str = "company-ca";

fn request_rotation(world: &mut World) {
    let annotations = world.secret(CA_SECRET).annotations_mut();
    annotations.insert("wasmgate.dev/rotate".into(), "now".into());
}

fn supply_ca(world: &mut World, lifetime: Duration) -> Certificate {
    let own = Pair::new_authority(world.now, lifetime).unwrap();
    world.options.own_ca_secret = Some(OWN.into());
    world.set_pair(OWN, "tls", &own);
    own.certificate
}

#[test]
fn an_empty_cluster_gets_a_ca_and_every_leaf_without_waiting() {
    let mut world = World::empty();
    world.run(2);
    assert!(world.clients_are_trusted());
    assert_eq!(
        world.plan().trust.unwrap().servers,
        ["default".to_owned()].into()
    );
    assert!(
        world
            .notices
            .iter()
            .all(|notice| !notice.reason.is_warning())
    );

    let leaf = world.leaf(SERVER_SECRET).unwrap();
    assert!(
        leaf.names
            .contains(&"policy-server-default.gate.svc".into())
    );
    assert!(leaf.is_valid_at(world.now - Duration::from_secs(1800)));
}

#[test]
fn no_bundle_is_offered_before_it_is_stored() {
    let mut world = World::converged();
    request_rotation(&mut world);
    assert_eq!(world.plan().trust, None);
}

#[test]
fn leaves_are_renewed_with_a_third_of_their_life_left() {
    let mut world = World::converged();
    let (roots, leaf) = (world.roots(), world.leaf(SERVER_SECRET));
    world.sleep(DAY * 243);
    world.converge();
    assert_eq!(world.leaf(SERVER_SECRET), leaf);
    world.sleep(DAY);
    world.converge();
    for subject in world.subjects() {
        assert!(world.leaf(&subject.secret).unwrap().remaining(world.now) > DAY * 364);
    }
    assert_eq!(world.roots(), roots);
}

#[test]
fn the_controller_wakes_when_a_renewal_is_due() {
    let mut world = World::empty();
    world.options.leaf_lifetime = Duration::from_secs(300);
    world.converge();
    let remaining = world.leaf(SERVER_SECRET).unwrap().remaining(world.now);
    assert_eq!(world.plan().pause, remaining - Duration::from_secs(100));
}

#[test]
fn a_rotation_can_be_resumed_after_any_write() {
    for writes_per_pass in [1, 2, usize::MAX] {
        let mut world = World::converged();
        world.writes_per_pass = writes_per_pass;
        let old = world.roots();
        request_rotation(&mut world);
        for _ in 0..25 {
            world.run(1);
            assert!(world.clients_are_trusted());
        }
        world.converge();
        assert_ne!(world.roots(), old);
        assert!(world.told(Reason::RotationStarted) && world.told(Reason::RotationFinished));
    }
}

#[test]
#[should_panic(expected = "a call failed")]
fn without_a_settling_period_a_rotation_fails_calls() {
    let mut world = World::converged();
    world.options.settle = Duration::ZERO;
    request_rotation(&mut world);
    world.converge();
}

#[test]
fn rotations_may_overlap_without_growing_the_bundle_for_ever() {
    let mut world = World::converged();
    for passes in [1, 3, 9, 12, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1] {
        request_rotation(&mut world);
        world.run(passes);
        assert!(world.roots().len() <= 8);
    }
    world.converge();
}

#[test]
fn short_lifetimes_rotate_by_themselves() {
    let mut world = World::converged();
    world.options.ca_lifetime = Duration::from_secs(60);
    world.options.leaf_lifetime = Duration::from_secs(30);
    world.options.check().unwrap();
    world.run(150);
    let finished = world
        .notices
        .iter()
        .filter(|notice| notice.reason == Reason::RotationFinished);
    assert!(finished.count() >= 3);
    assert!(!world.told(Reason::CertificateRepaired));
}

#[test]
fn nothing_is_reissued_until_the_hooks_carry_the_new_ca() {
    let mut world = World::converged();
    let leaf = world.leaf(SERVER_SECRET);
    world.hooks_frozen = true;
    request_rotation(&mut world);
    world.run(3);
    world.sleep(DAY);
    world.run(10);
    assert_eq!(world.leaf(SERVER_SECRET), leaf);
    assert!(world.told(Reason::RotationStalled));
    world.hooks_frozen = false;
    world.converge();
}

#[test]
fn the_old_ca_stays_for_a_replica_that_is_slow_or_cannot_be_seen() {
    for unreachable in [false, true] {
        let mut world = World::converged();
        (world.pods[1].frozen, world.pods[1].unreachable) = (true, unreachable);
        request_rotation(&mut world);
        world.run(200);
        assert_eq!(world.roots().len(), 2);
        assert!(world.clients_are_trusted());
        assert!(world.told(Reason::RotationStalled));
        assert!(world.pods[1].nudges < 12, "reminders back off");
        assert!(unreachable || world.pods[1].nudges > world.pods[0].nudges);
        (world.pods[1].frozen, world.pods[1].unreachable) = (false, false);
        world.converge();
    }
}

type Damage = fn(&mut World, &str, &str);

const DAMAGE: [Damage; 9] = [
    |world, name, _| drop(world.secrets.remove(name)),
    |world, name, _| world.secret(name).data = None,
    |world, name, prefix| world.set(name, &format!("{prefix}.crt"), "garbage"),
    |world, name, prefix| world.set(name, &format!("{prefix}.key"), "garbage"),
    |world, name, _| {
        world.set(
            name,
            "ca.crt",
            "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----",
        )
    },
    |world, name, prefix| {
        let stranger = KeyPair::generate().unwrap().serialize_pem();
        world.set(name, &format!("{prefix}.key"), &stranger);
    },
    |world, name, prefix| {
        let ca = Pair::new_authority(world.now, DAY).unwrap();
        let nameless = ca.issue(&[], world.now, DAY).unwrap();
        world.set_pair(name, prefix, &nameless);
    },
    |world, name, _| world.secret(name).type_ = Some("kubernetes.io/tls".into()),
    |world, name, _| world.secret(name).immutable = Some(true),
];

#[test]
fn each_kind_of_damage_is_repaired_and_reported() {
    for (index, damage) in DAMAGE.iter().enumerate() {
        for (name, prefix) in [(CA_SECRET, "ca"), (SERVER_SECRET, "tls")] {
            let mut world = World::converged();
            damage(&mut world, name, prefix);
            world.converge();
            assert!(world.told(Reason::CertificateRepaired), "{index} on {name}");
        }
    }
}

#[test]
fn losing_secrets_at_any_moment_of_a_rotation_fails_no_call() {
    for moment in 0..16 {
        for lose_leaves_too in [false, true] {
            let mut world = World::converged();
            request_rotation(&mut world);
            world.run(moment);
            world
                .secrets
                .retain(|name, _| name != CA_SECRET && !lose_leaves_too);
            world.converge();
        }
    }
}

#[test]
fn a_wrong_type_does_not_cost_the_ca() {
    let mut world = World::converged();
    let roots = world.roots();
    world.secret(CA_SECRET).type_ = Some("example.com/other".into());
    world.converge();
    assert_eq!(world.roots(), roots);
}

#[test]
fn a_ca_restored_from_a_backup_is_rotated_to() {
    let mut world = World::converged();
    let backup = Pair::new_authority(world.now, DAY * 3000).unwrap();
    world.set_pair(CA_SECRET, "ca", &backup);
    world.converge();
    assert_eq!(world.roots(), [backup.certificate]);
}

#[test]
fn a_stranger_in_a_leaf_secret_is_never_trusted() {
    let mut world = World::converged();
    let roots = world.roots();
    let stranger = Pair::new_authority(world.now, DAY).unwrap();
    let [.., scanner] = world.subjects();
    let leaf = stranger.issue(&scanner.names, world.now, DAY).unwrap();
    world.set_pair(&scanner.secret, "tls", &leaf);
    world.set(&scanner.secret, "ca.crt", stranger.certificate.pem());
    world.run(1);
    assert_eq!(world.roots(), roots);
    assert!(world.clients_are_trusted());
}

#[test]
fn what_expired_while_the_controller_was_down_is_replaced_at_once() {
    for days in [400, 4000] {
        let mut world = World::converged();
        world.sleep(DAY * days);
        world.run(2);
        assert!(world.leaf(SERVER_SECRET).unwrap().is_valid_at(world.now));
        assert!(world.told(Reason::CertificateRepaired));
        world.converge();
    }
}

#[test]
fn an_own_ca_is_rotated_to_and_from_and_its_key_is_not_copied() {
    let mut world = World::converged();
    for _ in 0..2 {
        let own = supply_ca(&mut world, DAY * 100);
        let before = world.secrets[OWN].clone();
        world.converge();
        assert_eq!(world.roots(), [own]);
        assert_eq!(world.secrets[OWN], before);
        assert!(
            !world.secrets[CA_SECRET]
                .data
                .as_ref()
                .unwrap()
                .contains_key("ca.key")
        );
    }
    let own = world.roots();
    world.options.own_ca_secret = None;
    world.converge();
    assert_ne!(world.roots(), own);
}

#[test]
fn a_broken_own_ca_is_kept_until_a_certificate_is_needed() {
    let mut world = World::empty();
    let own = [supply_ca(&mut world, DAY * 1000)];
    world.converge();
    world.secrets.remove(OWN);
    world.converge();
    assert_eq!(world.roots(), own);
    assert!(world.told(Reason::OwnCaUnusable));
    world.secrets.remove(SERVER_SECRET);
    world.converge();
    assert_ne!(world.roots(), own);
}

#[test]
fn an_own_ca_that_runs_out_is_replaced_in_time() {
    let mut world = World::empty();
    supply_ca(&mut world, Duration::from_secs(80));
    world.converge();
    assert!(world.told(Reason::OwnCaUnusable));
    world.run(90);
    assert!(world.roots()[0].remaining(world.now) > DAY);
}

#[test]
fn a_ca_that_may_not_sign_our_names_is_found_out() {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.name_constraints = Some(NameConstraints {
        permitted_subtrees: vec![GeneralSubtree::DnsName("example.com".into())],
        excluded_subtrees: Vec::new(),
    });
    let key = KeyPair::generate().unwrap();
    let saved = |pem: String| format!("\u{feff}{}", pem.replace('\n', "\r\n"));
    let pem = saved(params.self_signed(&key).unwrap().pem());
    let certificate = Certificate::all_in(pem.as_bytes()).remove(0);
    let ca = Pair::new(certificate, saved(key.serialize_pem()).as_bytes()).unwrap();
    let now = World::empty().now;
    assert_eq!(ca.try_signing(&["a.example.com".into()], now), Ok(()));
    assert!(ca.try_signing(&["a.gate.svc".into()], now).is_err());
}

#[test]
fn settings_that_cannot_work_are_refused() {
    let good = World::empty().options;
    assert_eq!(good.check(), Ok(()));
    let mut short = good.clone();
    short.leaf_lifetime = Duration::from_secs(20);
    assert!(short.check().unwrap_err().contains("leaf lifetime"));
    let mut overwritten = good;
    overwritten.own_ca_secret = Some(CA_SECRET.into());
    assert!(overwritten.check().unwrap_err().contains(CA_SECRET));
}
