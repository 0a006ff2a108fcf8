need_apt spin spin
make model
