import os
import threading

from tfbert.process import quiet


def test_standard_error_comes_back_after_two_threads_were_quiet(capfd):
    inside, first_has_left = threading.Event(), threading.Event()

    def second():
        with quiet():
            inside.set()
            first_has_left.wait()

    thread = threading.Thread(target=second)
    with quiet():
        os.write(2, b"noise")
        thread.start()
        inside.wait(0.2)  # time to get in, if nothing keeps it out
    first_has_left.set()
    thread.join()
    os.write(2, b"news")
    assert capfd.readouterr().err == "news"
