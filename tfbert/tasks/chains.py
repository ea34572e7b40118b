"""Linear chains of tags: the best path (Viterbi), and the likelihood of a given one (a CRF).

`transitions[a, b]` is the score of tag b after tag a. Its one extra, last row is for the start of a sequence.
"""

import tensorflow as tf

from tfbert.text import packing


def viterbi(scores: tf.Tensor, lengths: tf.Tensor, transitions: tf.Tensor) -> tf.Tensor:
    """The best tags [words] for sequences laid end to end, whose `scores` are [words, tags]."""
    # Packed rather than padded: one long text in a batch must not make the others as long.
    rows = packing.best_fit(lengths, tf.cast(tf.reduce_max(tf.concat([lengths, [1]], 0)), tf.int32))
    scores = tf.transpose(rows.pack(scores), [1, 0, 2])  # [width, rows, tags]
    restarts = tf.transpose(rows.position_ids == 0)[..., None]  # [width, rows, 1]

    def forward(state: tuple[tf.Tensor, tf.Tensor], step: tuple[tf.Tensor, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        (best, _), (score, restart) = state, step
        # At a restart, every tag points back to the best last tag of the sequence before.
        paths = best[:, :, None] + tf.where(restart[..., None], transitions[-1:], transitions[:-1])  # [rows, from, to]
        best = tf.reduce_max(paths, axis=1) + score
        return best - tf.reduce_max(best, axis=1, keepdims=True), tf.argmax(paths, axis=1, output_type=tf.int32)

    best, pointers = tf.scan(
        forward, (scores, restarts), (tf.zeros_like(scores[0]), tf.zeros_like(scores[0], tf.int32))
    )
    last = tf.argmax(best[-1], axis=1, output_type=tf.int32)
    before = tf.scan(lambda tag, pointer: tf.gather(pointer, tag, batch_dims=1), pointers, last, reverse=True)
    return rows.unpack(tf.transpose(tf.concat([before[1:], last[None]], 0)))


def crf_loss(scores: tf.Tensor, tags: tf.Tensor, restarts: tf.Tensor, transitions: tf.Tensor) -> tf.Tensor:
    """The summed negative log-likelihood of packed rows [rows, width], skipping the positions whose tag is negative.

    Any tag may come first, because a window can begin inside an entity.
    """
    n_tags = scores.shape[-1]

    def forward(state: tuple[tf.Tensor, ...], step: tuple[tf.Tensor, ...]) -> tuple[tf.Tensor, ...]:
        # `paths` is the log-probability of each last tag, over all paths so far. `last` is the gold one, one-hot.
        (paths, last, loss), (score, tag, restart) = state, step
        last = tf.where(restart[:, None], 0.0, last)
        moves = transitions[:-1] * tf.reduce_sum(last, axis=1)[:, None, None]  # [rows, from, to]; 0 for a first word
        extended = tf.reduce_logsumexp(paths[:, :, None] + moves, axis=1) + score
        total = tf.reduce_logsumexp(extended, axis=1)
        gold = tf.one_hot(tag, n_tags)
        gold_score = tf.reduce_sum(gold * (score + tf.reduce_sum(last[:, :, None] * moves, axis=1)), axis=1)
        is_word = tag >= 0
        paths = tf.where(is_word[:, None], extended - total[:, None], paths)
        return paths, tf.where(is_word[:, None], gold, last), loss + tf.where(is_word, total - gold_score, 0.0)

    steps = tf.transpose(scores, [1, 0, 2]), tf.transpose(tags), tf.transpose(restarts)
    blank = tf.zeros_like(scores[:, 0])
    return tf.reduce_sum(tf.scan(forward, steps, (tf.nn.log_softmax(blank), blank, blank[:, 0]))[2][-1])
