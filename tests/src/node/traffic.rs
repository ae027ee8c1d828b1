//! A client that keeps creating Pods while a test does something disruptive.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use serde_json::Value;

use crate::Cluster;

const PAUSE: Duration = Duration::from_millis(40);

/// Dry-run Pod creations, which call every webhook as real ones do but start no container.
/// They run on a thread of their own, so nothing that the test does can pause them.
pub struct Traffic {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<(usize, Vec<String>)>>,
}

impl Traffic {
    /// Keeps creating `admitted`, which must always be let in.
    pub fn start(cluster: &Cluster, namespace: &str, admitted: &Value) -> Self {
        Self::spawn(cluster, namespace, vec![(admitted.clone(), true)])
    }

    /// Also keeps creating `denied`, which a webhook must always deny. This shows that calls
    /// succeed because policies answer them, and not because the hooks are gone.
    pub fn guarded(cluster: &Cluster, namespace: &str, admitted: &Value, denied: &Value) -> Self {
        let pods = vec![(admitted.clone(), true), (denied.clone(), false)];
        Self::spawn(cluster, namespace, pods)
    }

    /// Stops, and panics if any call failed or got the wrong answer. Gives the number of calls.
    #[track_caller]
    pub fn assert_no_failed_call(mut self) -> usize {
        self.stop.store(true, Ordering::Relaxed);
        let thread = self.thread.take().expect("it is only taken here");
        let (calls, failures) = thread.join().expect("the client does not panic");
        assert!(
            failures.is_empty(),
            "{} of {calls} calls failed, first:\n{}",
            failures.len(),
            failures[..failures.len().min(5)].join("\n")
        );
        calls
    }

    fn spawn(cluster: &Cluster, namespace: &str, pods: Vec<(Value, bool)>) -> Self {
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = stop.clone();
        let (kubeconfig, namespace) = (cluster.kubeconfig().to_owned(), namespace.to_owned());
        let create_pods = async move {
            let cluster = Cluster::connect(&kubeconfig).await;
            let (mut calls, mut failures) = (0, Vec::new());
            loop {
                // Read first, so that one whole round follows the request to stop.
                let last = stopped.load(Ordering::Relaxed);
                for (pod, admit) in &pods {
                    calls += 1;
                    let failure = match (cluster.admit_pod(&namespace, pod).await, admit) {
                        (Ok(_), true) => continue,
                        (Ok(_), false) => "a Pod that should be denied was admitted".to_owned(),
                        (Err(error), false) if is_denial(&error) => continue,
                        (Err(error), _) => error.to_string(),
                    };
                    failures.push(format!("{}: {failure}", jiff::Timestamp::now()));
                }
                if last {
                    return (calls, failures);
                }
                tokio::time::sleep(PAUSE).await;
            }
        };
        let thread = std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build();
            runtime.expect("a runtime").block_on(create_pods)
        });
        Self {
            stop,
            thread: Some(thread),
        }
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
    }
}

/// A policy that could not be evaluated also "denies the request", but with a server error.
pub(super) fn is_denial(error: &anyhow::Error) -> bool {
    matches!(
        error.downcast_ref(),
        Some(kube::Error::Api(status))
            if status.code < 500 && status.message.contains("denied the request")
    )
}
