//! Helpers for calling librdkafka's C API directly.
#![allow(unsafe_code)]

use std::{ffi::CString, ptr::NonNull};

use rdkafka::{TopicPartitionList, bindings as sys, types::RDKafkaErrorCode as Code};

/// An owned pointer to a librdkafka object, which is freed on drop by the function stored with it.
pub struct OwnedPtr<T>(NonNull<T>, unsafe extern "C" fn(*mut T));

impl<T> OwnedPtr<T> {
    /// Takes ownership of `pointer`. Returns `None` if it is null.
    ///
    /// # Safety
    /// `pointer` must be null or have no other owner, `destroy` must free it, and its client must outlive the
    /// result.
    pub unsafe fn own(pointer: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> Option<Self> {
        NonNull::new(pointer).map(|pointer| Self(pointer, destroy))
    }

    pub fn pointer(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T> Drop for OwnedPtr<T> {
    fn drop(&mut self) {
        // SAFETY: the caller of `own` guaranteed that this function frees the pointer, and that nothing else
        // does.
        unsafe { (self.1)(self.pointer()) }
    }
}

// SAFETY: librdkafka's handles may be used from any thread.
unsafe impl<T> Send for OwnedPtr<T> {}

pub fn c_string(text: &str) -> Result<CString, Code> {
    CString::new(text).map_err(|_| Code::InvalidArgument)
}

/// The leader epoch of a committed offset, if it has one. The `rdkafka` crate has no access to it.
pub fn leader_epoch(element: &sys::rd_kafka_topic_partition_t) -> Option<i32> {
    // SAFETY: the function only reads the element.
    Some(unsafe { sys::rd_kafka_topic_partition_get_leader_epoch(element) })
        .filter(|&epoch| epoch >= 0)
}

/// The [`leader_epoch`] of each of the list's elements, in order.
pub fn leader_epochs(list: &TopicPartitionList) -> impl Iterator<Item = Option<i32>> {
    // SAFETY: the list is borrowed, and has this many elements.
    (0..list.count()).map(|index| leader_epoch(unsafe { &*(*list.ptr()).elems.add(index) }))
}

/// Sets the leader epoch of the element that was last added to `list`.
pub fn set_last_leader_epoch(list: &mut TopicPartitionList, epoch: i32) {
    if let Some(last) = list.count().checked_sub(1) {
        // SAFETY: the list is borrowed exclusively, and has that element.
        unsafe {
            sys::rd_kafka_topic_partition_set_leader_epoch((*list.ptr()).elems.add(last), epoch);
        }
    }
}
